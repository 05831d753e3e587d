# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import html
import io

import av
import pysubs2
import pytest
import srt
import webvtt

from vllm.entrypoints.speech_to_text.segments.formats.cues import CueStyle
from vllm.entrypoints.speech_to_text.segments.formats.subtitles import to_srt, to_vtt
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment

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
        assert [(cue.start, cue.end) for cue in cues] == [
            (500, 1130),
            (3600000, 3601000),
        ]


def test_srt_players_are_given_no_style_tags():
    (cue,) = pysubs2.SSAFile.from_string(to_srt([Segment(0, 1, None, "a <i>b</i>")]))
    assert visible(cue.text) == "a <i>b</i>"


def test_every_cue_lasts():
    cues = srt.parse(to_srt([Segment(0, 0, None, "a"), Segment(2, 2, None, "b")]))
    assert [cue.start < cue.end for cue in cues] == [True, True]


def test_no_segments_make_an_empty_file():
    assert to_srt([]) == ""
    assert to_vtt([]).strip() == "WEBVTT"


@pytest.mark.parametrize("width", [0, 20, 42])
@pytest.mark.parametrize(
    "text",
    ["<Ana>", "a<br>b", "< b>", "<font color=red>", r"C:\New", "{y:i}", r"{\an8}"],
)
def test_ffmpeg_shows_names_and_speech_as_they_are(text, width):
    file = to_srt([Segment(0, 1, text, text)], CueStyle(width))
    with av.open(io.BytesIO(file.encode()), format="srt") as container:
        (cue,) = next(container.demux()).decode()
    # In the decoded form, \N is a line break.
    shown = cue.ass.decode().split(",", 8)[-1].replace("\\N", " ")
    assert visible(shown) == f"{text}: {text}"


def test_both_formats_have_the_same_cues():
    text = "We met at the station, and walked to the old town. " * 6
    segments = [Segment(0, 20, "<A&B>", text), Segment(20, 21, "1", "Nice.")]
    subtitles = list(srt.parse(to_srt(segments, CueStyle())))
    captions = webvtt.from_string(to_vtt(segments, CueStyle()))
    assert len(subtitles) == len(captions) > 4
    for i, (subtitle, caption) in enumerate(zip(subtitles, captions)):
        start = srt.timedelta_to_srt_timestamp(subtitle.start)
        assert start.replace(",", ".") == caption.start
        name = html.unescape(caption.voice)
        assert name == ("Speaker 1" if caption.text == "Nice." else "<A&B>")
        label = f"{name}: " if i in (0, len(captions) - 1) else ""
        assert visible(subtitle.content) == label + visible(caption.text)
    assert "\n" in subtitles[0].content and "\n" in captions[0].text


def test_a_width_of_zero_gives_a_labelled_cue_for_each_segment():
    segments = [Segment(0, 30, "0", "word " * 99), Segment(30, 31, "0", "more")]
    file = to_srt(segments, CueStyle(max_line_width=0))
    assert file == to_srt(segments)
    assert [(cue.content, cue.end.seconds) for cue in srt.parse(file)] == [
        ("Speaker 0:" + " word" * 99, 30),
        ("Speaker 0: more", 31),
    ]


@pytest.mark.parametrize("width", [0, 42])
@pytest.mark.parametrize("write", [to_srt, to_vtt])
def test_labels_can_be_turned_off(write, width):
    style = CueStyle(width, speaker_labels=False)
    assert write([Segment(0, 1, "Ana", "Hi")], style).strip().endswith("000\nHi")


@pytest.mark.parametrize("width", [0, 42])
@pytest.mark.parametrize("control", "\0\a\b\x1b\x7f\x85\x9b\u2028\u202e\u2067\ud800")
@pytest.mark.parametrize(("write", "format"), [(to_srt, "srt"), (to_vtt, "webvtt")])
def test_no_control_character_is_written(write, format, control, width):
    segments = [Segment(n, n + 1, f"A{control}B", f"c{control}d") for n in (0, 2)]
    file = write(segments, CueStyle(width))
    assert control not in file and "A B" in file and "c d" in file
    with av.open(io.BytesIO(file.encode()), format=format) as container:
        assert sum(packet.size > 0 for packet in container.demux()) == 2


@pytest.mark.parametrize("width", [0, 20])
@pytest.mark.parametrize("write", [to_srt, to_vtt])
@pytest.mark.parametrize(
    ("text", "right_to_left"),
    [
        ("אני עובד עם Python כל יום בעבודה.", True),
        ("Python היא שפה טובה מאוד למתחילים.", True),
        ("אני ב Google Cloud Platform", True),
        ("أنا أعمل مع Python كل يوم في المكتب.", True),
        ("She said שלום and walked out of the room.", False),
        ("123 456", False),
    ],
)
def test_each_line_states_its_direction(text, right_to_left, write, width):
    file = write([Segment(0, 9, None, text)], CueStyle(width))
    for cue in pysubs2.SSAFile.from_string(file):
        for line in cue.plaintext.splitlines():
            assert (line[0] + line[-1] == "\u202b\u202c") == right_to_left
