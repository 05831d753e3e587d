# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""SubRip and WebVTT files from segments."""

import html
from collections.abc import Sequence
from datetime import timedelta

import regex as re

from vllm.utils.import_utils import PlaceholderModule

from ..transcript.segment import Segment
from .cues import Cue, CueStyle, make_cues

try:
    import srt
except ImportError:
    srt = PlaceholderModule("srt")

try:
    import webvtt
except ImportError:
    webvtt = PlaceholderModule("webvtt")  # type: ignore[assignment]

# SubRip has no escapes. An invisible word joiner breaks up what players would act on:
# a tag, an override block, an escape such as \N, or a line of times.
_SRT_MARKUP = re.compile(
    r"<(?=(?:\s*/?\s*(?:[bius]|font)\b|/?[a-z0-9_])[^<>]*>)"
    r"|\{(?=\\|[a-z]:)"
    r"|\\(?=[nh])"
    r"|(?<=\d:\d\d):(?=\d\d[,.]\d.*-->)",
    re.IGNORECASE,
)
_WHOLE_SEGMENTS = CueStyle(max_line_width=0)


def _text(cue: Cue) -> str:
    """Neither format can state a direction, and libass assumes left to right."""
    embedded = "\N{RIGHT-TO-LEFT EMBEDDING}{}\N{POP DIRECTIONAL FORMATTING}".format
    return "\n".join(map(embedded, cue.lines) if cue.right_to_left else cue.lines)


def to_srt(segments: Sequence[Segment], style: CueStyle = _WHOLE_SEGMENTS) -> str:
    """With no `style`, each segment is one cue."""
    subtitles = [
        srt.Subtitle(
            number,
            timedelta(milliseconds=cue.start),
            timedelta(milliseconds=cue.end),
            _SRT_MARKUP.sub("\\g<0>\N{WORD JOINER}", _text(cue)),
        )
        for number, cue in enumerate(make_cues(segments, style), 1)
    ]
    return srt.compose(subtitles, reindex=False)


def to_vtt(segments: Sequence[Segment], style: CueStyle = _WHOLE_SEGMENTS) -> str:
    """The cues of `to_srt`, each with its speaker as a voice and not as text."""
    captions = []
    for cue in make_cues(segments, style, labels_in_text=False):
        begins, ends = (
            srt.timedelta_to_srt_timestamp(timedelta(milliseconds=t)).replace(",", ".")
            for t in (cue.start, cue.end)
        )
        voice = f"<v {html.escape(cue.speaker, quote=False)}>" if cue.speaker else ""
        text = html.escape(_text(cue), quote=False)
        captions.append(webvtt.Caption(begins, ends, voice + text))
    return webvtt.WebVTT(captions=captions).content
