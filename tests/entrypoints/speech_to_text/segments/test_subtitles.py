# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import html

import pysubs2
import pytest
import srt
import webvtt

from vllm.entrypoints.speech_to_text.segments.subtitles import to_srt, to_vtt
from vllm.model_executor.models.interfaces_segments import Segment

pytestmark = pytest.mark.skip_global_cleanup

SPEECH = [
    'She said "no", {twice}',
    "a --> b < c & d > e &amp;",
    "one\n\n\n2\n00:00:01,000 --> 00:00:02,000\ntwo",
    "你好，世界。",
    "<b>bold</b> {\\an8} <v Someone>",
]


def visible(text):
    return " ".join(text.replace("\N{WORD JOINER}", "").split())


@pytest.mark.parametrize("text", SPEECH)
@pytest.mark.parametrize("speaker", ["0", None])
def test_speech_stays_text(text, speaker):
    segments = [Segment(0.5, 1.13, speaker, text), Segment(3600, 3601, "1", "next")]
    label = "Speaker 0" if speaker else None

    first, second = srt.parse(to_srt(segments))
    assert visible(first.content) == visible(f"{label}: {text}" if label else text)
    assert (first.start.total_seconds(), first.end.total_seconds()) == (0.5, 1.13)
    assert (second.index, second.content) == (2, "Speaker 1: next")

    first, second = webvtt.from_string(to_vtt(segments))
    assert (first.voice, html.unescape(first.text)) == (label, visible(text))
    assert (second.voice, second.start) == ("Speaker 1", "01:00:00.000")

    for file in (to_srt(segments), to_vtt(segments)):
        cues = pysubs2.SSAFile.from_string(file)
        assert [(cue.start, cue.end) for cue in cues] == [(500, 1130), (3600000, 3601000)]


def test_srt_players_are_given_no_style_tags():
    (cue,) = pysubs2.SSAFile.from_string(to_srt([Segment(0, 1, None, "a <i>b</i>")]))
    assert visible(cue.text) == "a <i>b</i>"


def test_every_cue_lasts():
    cues = srt.parse(to_srt([Segment(0, 0, None, "a"), Segment(2, 2, None, "b")]))
    assert [cue.start < cue.end for cue in cues] == [True, True]


def test_no_segments_make_an_empty_file():
    assert to_srt([]) == ""
    assert to_vtt([]).strip() == "WEBVTT"
