# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""SubRip and WebVTT files from segments."""

import html
from collections.abc import Iterator, Sequence
from datetime import timedelta

import regex as re

from vllm.model_executor.models.interfaces_segments import Segment
from vllm.utils.import_utils import PlaceholderModule

from .transcript.cues import CueStyle

try:
    import srt
except ImportError:
    srt = PlaceholderModule("srt")

try:
    import webvtt
except ImportError:
    webvtt = PlaceholderModule("webvtt")  # type: ignore[assignment]

# SubRip has no escapes. An invisible word joiner breaks up what players would act on:
# a style tag, an override block, or a line of times.
_SRT_MARKUP = re.compile(
    r"<(?= */? *(?:[bius]|font)\b[^<>]*>)|\{(?=\\)|(?<=\d:\d\d):(?=\d\d[,.]\d.*-->)",
    re.IGNORECASE,
)
_WHOLE_SEGMENTS = CueStyle(max_line_width=0)


def _cues(
    segments: Sequence[Segment],
) -> Iterator[tuple[timedelta, timedelta, str | None, str]]:
    for segment in segments:
        # A cue must last a while, and a blank line would end it.
        end = max(1, int(segment.end * 1000 + 1e-6))
        start = min(end - 1, int(segment.start * 1000 + 1e-6))
        name = segment.speaker and " ".join(segment.speaker.split())
        yield (
            timedelta(milliseconds=start),
            timedelta(milliseconds=end),
            f"Speaker {name}" if name and name.isdigit() else name,
            " ".join(segment.text.split()),
        )


def to_srt(segments: Sequence[Segment], style: CueStyle = _WHOLE_SEGMENTS) -> str:
    subtitles = []
    for number, (start, end, speaker, text) in enumerate(_cues(segments), 1):
        line = f"{speaker}: {text}" if speaker else text
        line = _SRT_MARKUP.sub("\\g<0>\N{WORD JOINER}", line)
        subtitles.append(srt.Subtitle(number, start, end, line))
    return srt.compose(subtitles, reindex=False)


def to_vtt(segments: Sequence[Segment], style: CueStyle = _WHOLE_SEGMENTS) -> str:
    captions = []
    for start, end, speaker, text in _cues(segments):
        begins, ends = (
            srt.timedelta_to_srt_timestamp(t).replace(",", ".") for t in (start, end)
        )
        voice = f"<v {html.escape(speaker, quote=False)}>" if speaker else ""
        captions.append(
            webvtt.Caption(begins, ends, voice + html.escape(text, quote=False))
        )
    return webvtt.WebVTT(captions=captions).content
