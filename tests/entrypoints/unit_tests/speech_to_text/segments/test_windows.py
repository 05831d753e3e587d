# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The steps that know no engine: cutting, joining and merging."""

import numpy as np
import pytest
from scipy import signal

from vllm.entrypoints.speech_to_text.segments.audio.channels import ChannelMerger
from vllm.entrypoints.speech_to_text.segments.audio.crosstalk import without_crosstalk
from vllm.entrypoints.speech_to_text.segments.audio.windows import (
    Window,
    WindowCutter,
    split_window,
)
from vllm.entrypoints.speech_to_text.segments.transcript.result import (
    TranscriptionResult,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import (
    Segment,
    TextDelta,
)

pytestmark = pytest.mark.skip_global_cleanup

RATE = 1000


def talk(seconds, rng):
    """Noise, with half a second of quiet every 5 to 20 s."""
    audio = rng.uniform(0.5, 1, int(seconds * RATE)).astype(np.float32)
    for start in np.cumsum(rng.integers(5 * RATE, 20 * RATE, int(seconds))):
        audio[start : start + RATE // 2] *= 0.01
    return audio


def cut(audio, window_s, one_pass_s, expected_s=0):
    read = []

    def blocks():
        for start in range(0, audio.shape[1], 777):
            read.append(start)
            yield audio[:, start : start + 777]

    channels = list(range(len(audio)))
    cutter = WindowCutter(blocks(), RATE, channels, window_s, one_pass_s, 0, expected_s)
    while not cutter.finished:
        yield cutter.next_windows(), read[-1] / RATE


@pytest.mark.parametrize("one_pass_s", [0, 800])
@pytest.mark.parametrize("expected_s", [20, 700, 9000])
def test_a_wrong_guess_at_the_length_changes_no_window(expected_s, one_pass_s):
    audio = talk(700, np.random.default_rng(0))[None]
    plain, guessed = (cut(audio, 300, one_pass_s, s) for s in (0, expected_s))
    for ((one,), _), ((other,), _) in zip(plain, guessed, strict=True):
        assert one.start == other.start and np.array_equal(one.audio, other.audio)


@pytest.mark.parametrize("seed", range(6))
def test_windows_end_in_pauses_and_add_up_to_the_recording(seed):
    rng = np.random.default_rng(seed)
    seconds = [300.001, 600, 3660][seed % 3]
    audio = np.stack([talk(seconds, rng) for _ in range(1 + seed % 2)])
    batches, read = zip(*cut(audio, 300, 0))
    assert 2 <= len(batches) <= 14
    assert all(until < 302 + batch[0].start for batch, until in zip(batches, read))
    for channel, windows in zip(audio, zip(*batches)):
        assert np.array_equal(np.concatenate([w.audio for w in windows]), channel)
        assert all(1 <= window.duration <= 300 for window in windows)
        for before, after in zip(windows, windows[1:]):
            assert before.end == after.start
            assert max(before.audio[-100:].max(), after.audio[:100].max()) < 0.011


@pytest.mark.parametrize("noise", [0, 0.03])
@pytest.mark.parametrize("pause_s", [0.1, 0.25, 0.6])
def test_cuts_fall_in_short_pauses_between_loud_and_faint_words(pause_s, noise):
    rng, rate = np.random.default_rng(0), 8000
    parts = [
        np.r_[
            np.full(rng.integers(0.2 * rate, 0.9 * rate), rng.choice([0.08, 1])),
            np.zeros(int(pause_s * rate)),
        ]
        for _ in range(600)
    ]
    loudness = np.concatenate(parts)
    audio = np.hypot(loudness, noise) * rng.standard_normal(len(loudness))
    cuts = [w.first_sample for w in split_window(Window(audio, rate), 10)][1:]
    assert len(cuts) > 30 and not loudness[cuts].any()


def voice(rng, *turns):
    """30 s with syllables of noise in these stretches."""
    times = np.arange(30 * 8000) / 8000
    is_on = sum((start <= times) & (times < end) for start, end in turns)
    syllables = np.abs(np.sin(times * rng.uniform(10, 14))) ** 3
    return 0.2 * is_on * syllables * rng.standard_normal(len(times))


def heard_alone(*channels):
    audio = np.array(channels, np.float32)
    blocks = without_crosstalk(np.array_split(audio, 17, axis=1), 8000)
    return audio, np.hstack(list(blocks))


@pytest.mark.parametrize("second_db", [0, -15])
@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize(
    ("leak_db", "delay_s", "echo_s"),
    [(-30, 0, 0), (-30, 0.2, 0), (-25, 0.005, 0.05), (-45, 0, 0)],
)
def test_a_leak_is_silenced_and_people_who_talk_at_once_are_kept(
    leak_db, delay_s, echo_s, noise, second_db
):
    rng = np.random.default_rng(0)
    turns = [(1, 6), (13, 19)], [(7, 12), (16, 22), (26, 26.4)]
    voices = [voice(rng, *turns[0]), voice(rng, *turns[1]) * 10 ** (second_db / 20)]
    path = np.r_[
        np.zeros(int(delay_s * 8000)), 1, rng.normal(0, 0.05, int(echo_s * 8000))
    ]
    leaks = [10 ** (leak_db / 20) * signal.lfilter(path, 1, v) for v in voices]
    before, after = heard_alone(
        *(
            v + leak + rng.normal(0, noise, len(v))
            for v, leak in zip(voices, leaks[::-1])
        )
    )
    for row, (start, end) in enumerate([(7, 12), (1, 6)]):
        is_speech = np.abs(voices[row]) > np.abs(voices[row]).max() / 100
        assert np.array_equal(after[row, is_speech], before[row, is_speech])
        assert np.std(after[row, start * 8000 : end * 8000]) <= 1.1 * noise


@pytest.mark.parametrize(
    ("gain", "kept"), [(1, 0), (-1, 0), (0.5, 0), (1.05, 0), (2, 1)]
)
def test_of_two_copies_the_louder_or_the_first_is_kept(gain, kept):
    rng = np.random.default_rng(0)
    sound = voice(rng, (1, 12), (14, 30)) + rng.normal(0, 1e-3, 30 * 8000)
    before, after = heard_alone(sound, gain * sound, np.zeros_like(sound))
    assert np.array_equal(after[kept], before[kept]) and not after[1 - kept].any()


def test_channels_that_share_nothing_are_left_as_they_are():
    rng = np.random.default_rng(0)
    assert np.array_equal(*heard_alone(voice(rng, (0, 30)), voice(rng, (0, 30)) / 100))


@pytest.mark.parametrize(("seconds", "whole"), [(0.001, 1), (900, 1), (900.01, 0)])
def test_what_fits_one_pass_is_not_cut(seconds, whole):
    audio = talk(seconds, np.random.default_rng(0))[None]
    assert (len(list(cut(audio, 300, 900))) == 1) == whole


@pytest.mark.parametrize(
    ("texts", "language", "joined"),
    [
        (["Hello.", "World."], None, "Hello. World."),
        (["Hello.", "World."], "zh", "Hello. World."),
        (["你好。", "世界。"], None, "你好。世界。"),
        (["はい.", "2024年です", "「コーヒー」"], None, "はい.2024年です「コーヒー」"),
        (["你好", "Bob 说", "[Music]"], None, "你好 Bob 说 [Music]"),
        (["你好", "Bob"], "zh", "你好Bob"),
        (["안녕", "하세요"], None, "안녕 하세요"),
    ],
)
def test_segments_join_by_their_script(texts, language, joined):
    result = TranscriptionResult(language)
    added = [e for text in texts for e in result.add(Segment(0, 1, "0", text))]
    deltas = [event.text for event in added if isinstance(event, TextDelta)]
    assert result.text == "".join(deltas) == joined


@pytest.mark.asyncio
async def test_channels_merge_by_time_across_windows():
    async def said(*starts):
        for start in starts:
            yield Segment(start, start + 1, "0", "x")

    merger = ChannelMerger()
    first = merger.merge([said(1, 4, 9.5), said(0, 5)], [10, 8])
    assert [s.start async for s in first] == [0, 1, 4, 5]
    second = merger.merge([said(), said(9, 12)], [20, 20])
    assert [s.start async for s in second] == [9, 9.5, 12]
