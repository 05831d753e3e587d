# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The streaming miniature on held-out speech: through the socket, and as files."""

import asyncio
import shutil

import numpy as np
import pytest
import srt
import webvtt

from demo import accuracy, live_accuracy, meeting
from demo.accuracy import Clip, Segment
from demo.live_accuracy import Trial

needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="no espeak-ng")


@pytest.fixture(scope="module")
def talks(clips):
    return [clip for name, clip in clips.items() if name.startswith("turns")]


@pytest.fixture(scope="module")
def long_meeting():
    """Its context is rebuilt several times while the second voice is away."""
    return meeting.make_meeting(np.random.default_rng(1), 180)


def run(server, trial):
    return asyncio.run(trial.run(server.url))


@pytest.mark.parametrize(
    "row",
    ["Conversations", "With keywords", "At -20 dB", "From 16 kHz", "G.711 μ-law"],
)
def test_conversations_meet_the_targets(streaming_server, talks, row):
    trials = {trial.name: trial for trial in live_accuracy.make_trials(talks, [], [])}
    result = run(streaming_server, trials[row])
    assert result.words > 150 and result.meets_targets, result


def test_silence_and_noise_give_no_words(streaming_server, clips):
    empty = [clip for clip in clips.values() if not clip.segments]
    assert len(empty) == 4
    assert run(streaming_server, Trial("", empty)).word_error_rate == 0


@needs_espeak
@pytest.mark.parametrize("commits_turns", [False, True])
def test_speakers_keep_their_numbers_through_a_long_session(
    streaming_server, long_meeting, commits_turns
):
    trial = Trial("", [long_meeting], commits_turns=commits_turns)
    result = run(streaming_server, trial)
    assert result.meets_targets, result


def create(server, clip, response_format):
    return server.client.audio.transcriptions.create(
        model="miniature", file=clip.audio, response_format=response_format
    )


@needs_espeak
def test_a_long_file_meets_the_targets(streaming_server, long_meeting):
    answer = create(streaming_server, long_meeting, "diarized_json").to_dict()
    result = live_accuracy.score([long_meeting], [answer["segments"]])
    assert result.meets_targets, result
    assert {segment["speaker"] for segment in answer["segments"]} == {"0", "1", "2"}


@pytest.mark.parametrize(
    ("response_format", "read"),
    [
        ("text", lambda answer: [answer]),
        ("json", lambda answer: [answer.text]),
        ("verbose_json", lambda answer: [s.text for s in answer.segments]),
        ("diarized_json", lambda answer: [s.text for s in answer.segments]),
        ("srt", lambda answer: [cue.content for cue in srt.parse(answer)]),
        ("vtt", lambda answer: [cue.text for cue in webvtt.from_string(answer)]),
    ],
)
def test_every_format_of_a_file_has_its_words(streaming_server, response_format, read):
    (sample,) = accuracy.load_clips(accuracy.HELD_OUT.with_name("sample.json")).values()
    texts = read(create(streaming_server, sample, response_format))
    words = [word for text in texts for word in text.split(": ")[-1].split()]
    assert words == [word for turn in sample.segments for word in turn.text.split()]


@pytest.mark.parametrize(
    ("heard", "word_error_rate", "right_speaker"),
    [
        ([("0", "one two"), ("1", "go"), ("0", "up")], 0, 1),
        ([("0", "one"), ("0", "six"), ("1", "go"), ("0", "up")], 0.25, 1),
        ([("0", "two"), ("1", "go"), ("0", "up")], 0.25, 0.75),
        ([("0", "one two"), ("1", "go up")], 0, 0.75),
        ([("1", "one two"), ("0", "go"), ("1", "up")], 0, 0),
        ([], 1, 0),
    ],
)
def test_score(heard, word_error_rate, right_speaker):
    turns = [(2, "one two"), (0, "go"), (2, "up")]
    clip = Clip(b"", "wav", tuple(Segment(0, 0, *turn) for turn in turns))
    answer = [{"speaker": speaker, "text": text} for speaker, text in heard]
    expected = live_accuracy.LiveScore(4, word_error_rate, right_speaker)
    assert live_accuracy.score([clip], [answer]) == expected


@needs_espeak
def test_the_command_fails_when_a_target_is_missed(
    streaming_server, monkeypatch, capsys
):
    monkeypatch.setattr(live_accuracy, "MIN_RIGHT_SPEAKER", 1.01)
    flags = ["--clips=1", "--meetings=1", "--minutes=0.1"]
    assert live_accuracy.main(["--url", streaming_server.url, *flags]) == 1
    assert capsys.readouterr().out.count("| MISSED |") == 9
