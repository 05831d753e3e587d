# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Who gets which id. Voices here are tones, and their vectors are spectra."""

import asyncio
import socket
from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import constants

from vllm.entrypoints.speech_to_text.segments.audio.windows import Window
from vllm.entrypoints.speech_to_text.segments.decoding.prefetch import Prefetched
from vllm.entrypoints.speech_to_text.segments.pipeline.resuming import EarlierRun
from vllm.entrypoints.speech_to_text.segments.speakers import linking, loading
from vllm.entrypoints.speech_to_text.segments.speakers.ids import SpeakerIds
from vllm.entrypoints.speech_to_text.segments.speakers.linking import (
    PassEnd,
    SpeakerLinker,
)
from vllm.entrypoints.speech_to_text.segments.speakers.roster import Roster
from vllm.entrypoints.speech_to_text.segments.speakers.speech import choose_pieces
from vllm.entrypoints.speech_to_text.segments.speakers.voice_model import unit
from vllm.entrypoints.speech_to_text.segments.transcript.result import (
    TranscriptionResult,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import (
    Segment,
    TextDelta,
    TimedWord,
)
from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_stream import AudioWarning

pytestmark = pytest.mark.skip_global_cleanup

RATE = 2000
PITCHES = dict(zip("abcdef", range(200, 800, 100)))


def tone(person, seconds):
    times = np.arange(round(seconds * RATE)) / RATE
    return np.sin(2 * np.pi * PITCHES.get(person, 0) * times).astype(np.float32)


def spectrum(piece):
    times = np.arange(len(piece.audio)) / RATE
    waves = np.exp(2j * np.pi * np.outer(list(PITCHES.values()), times))
    return unit(np.abs(waves @ piece.audio))


class ToneModel:
    async def embed(self, pieces):
        return np.reshape([spectrum(piece) for piece in pieces], (-1, len(PITCHES)))


class Recording:
    """A pass is a string with a letter for each turn's person."""

    def __init__(self, known="", most=None, channels=1, has_model=True, named=True):
        self.unmet = {person.upper(): Window(tone(person, 4), RATE) for person in known}
        self.ids = SpeakerIds(list(self.unmet), most, channels)
        self.heard, self.result = [], TranscriptionResult()
        roster = Roster(ToneModel(), self.ids, self.heard.append) if has_model else None
        self.linker = SpeakerLinker(self.ids, roster, self.result.warn, named)

    async def link(self, events, window, is_last=False):
        """Each event that comes out, and how many had gone in by then."""
        while self.unmet:
            await self.linker.introduce(*self.unmet.popitem())
        read = 0

        async def feed():
            nonlocal read
            for read, event in enumerate(events, 1):  # noqa: B007
                yield event

        linked = self.linker.link(feed(), window, is_last)
        return [(event, read) async for event in linked]

    async def speakers(self, *passes, channel=None, first=0, seconds=3, is_last=False):
        """The ids of one window's turns."""
        events, people = [], ""
        for turns in passes:
            order = list(dict.fromkeys(turns))
            for person in turns:
                start, own = seconds * len(people), first + order.index(person)
                events.append(Segment(start, start + seconds, str(own), "So."))
                people += person
            events.append(PassEnd())
        audio = np.concatenate([tone(person, seconds) for person in people])
        linked = await self.link(events, Window(audio, RATE, 0, channel), is_last)
        return " ".join(segment.speaker or "-" for segment, _ in linked)


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("settings", "windows", "expected"),
    [
        ({}, ["ab", "ba", "cb", "dca"], ["0 1", "1 0", "2 1", "3 2 0"]),
        ({"known": "bd"}, ["ab", "cba"], ["0 B", "1 B 0"]),
        ({"most": 2}, ["ab", "cba", "b"], ["0 1", "? 1 0", "1"]),
        ({"most": 1, "known": "ab"}, ["bc", "a"], ["B B", "B"]),
        ({"has_model": False}, ["ab", "ba"], ["0 1", "2 3"]),
        ({"has_model": False, "most": 3}, ["ab", "ba"], ["0 1", "2 -"]),
        ({"has_model": False, "most": 1}, ["a", "a"], ["0", "0"]),
    ],
)
async def test_people_keep_their_ids_from_window_to_window(settings, windows, expected):
    recording = Recording(**settings)
    for turns, ids in zip(windows, expected):
        right = {ids.replace("?", either) for either in "01"}
        assert await recording.speakers(turns) in right
    is_in_doubt = "has_model" in settings and settings.get("most") != 1
    codes = [warning.code for warning in recording.result.warnings]
    assert codes == ["no_voice_model"] * is_in_doubt


@pytest.mark.asyncio
async def test_passes_of_one_window_are_linked():
    assert await Recording().speakers("ab", "cba") == "0 1 2 1 0"


@pytest.mark.asyncio
@pytest.mark.parametrize("has_model", [True, False])
async def test_one_pass_keeps_its_ids_and_needs_no_voice(has_model):
    recording = Recording(has_model=has_model)
    assert await recording.speakers("aba", first=4) == "4 5 4"
    assert (recording.heard, recording.result.warnings) == ([], [])


@pytest.mark.asyncio
async def test_two_speakers_of_a_pass_stay_two():
    recording = Recording(known="a")
    events = [Segment(0, 2, "0", "So."), Segment(2, 12, "1", "Well."), PassEnd()]
    linked = await recording.link(events, Window(tone("a", 12), RATE))
    assert [segment.speaker for segment, _ in linked] == ["0", "A"]


@pytest.mark.asyncio
async def test_an_id_stays_on_its_channel():
    recording = Recording(known="a", channels=2)
    ids = [await recording.speakers("ab", channel=c) for c in (0, 1, 1, 0)]
    assert ids == ["A 0", "1 2", "1 2", "A 0"]


@pytest.mark.asyncio
async def test_a_speaker_without_a_sound_gets_no_name():
    assert await Recording(known="a").speakers("_a") == "0 A"


@pytest.mark.asyncio
async def test_known_speakers_need_a_voice_model():
    with pytest.raises(VLLMValidationError, match=loading.SETTING):
        await Recording(known="a", has_model=False).speakers("a")


@pytest.mark.asyncio
@pytest.mark.parametrize(("first_s", "waits_for"), [(10, 32), (1, 41)])
async def test_a_long_pass_waits_five_minutes_or_until_enough_is_said(
    first_s, waits_for
):
    events = [Segment(0, first_s, "0", "So.")]
    events += [Segment(t, t + 10, "1", "Well.") for t in range(10, 400, 10)]
    window = Window(np.r_[tone("a", 10), tone("b", 390)], RATE)
    linked = await Recording(known="ab").link([*events, PassEnd()], window)
    assert [segment.speaker for segment, _ in linked] == ["A"] + ["B"] * 39
    assert linked[0][1] == waits_for


@pytest.mark.asyncio
async def test_a_pass_that_spans_windows_is_identified_once():
    recording, window = Recording(known="a"), Window(tone("a", 3), RATE)
    events = [TextDelta("So.", 0), Segment(0, 3, "7", "So.")]
    await recording.link(events, window)
    heard = sum(recording.heard)
    linked = await recording.link(events, window)
    assert linked == [(events[0], 1), (replace(events[1], speaker="A"), 2)]
    assert sum(recording.heard) == heard


@pytest.mark.asyncio
async def test_the_last_window_learns_voices_only_for_a_further_pass(monkeypatch):
    assert await Recording().speakers("ab", "cba", is_last=True) == "0 1 2 1 0"
    monkeypatch.delattr(linking, "choose_pieces")
    assert await Recording().speakers("aba", is_last=True) == "0 1 0"


@pytest.mark.asyncio
@pytest.mark.parametrize("count", [0, 1])
async def test_the_last_window_ends_with_its_prefetched_events(count):
    async def decode():
        for event in [Segment(0, 3, "0", "So."), PassEnd()] * count:
            yield event

    recording = Recording()
    await recording.speakers("ab")
    linked = recording.linker.link(
        Prefetched(decode()), Window(tone("b", 3), RATE), is_last=True
    )
    async with asyncio.timeout(60):
        assert [segment.speaker async for segment in linked] == ["1"] * count


@pytest.mark.asyncio
async def test_segments_that_are_heard_again_give_their_ids():
    recording, window = Recording(), Window(np.r_[tone("a", 3), tone("b", 3)], RATE)
    earlier = [Segment(0, 3, "1", "So."), Segment(3, 6, "0", "Well.")]
    for segment in earlier:
        recording.ids.claim(segment.speaker, None)
    await recording.linker.hear_again(earlier, window)
    assert await recording.speakers("cab") == "2 1 0"


def sentence(start, end):
    times = np.arange(start, end, 0.5).tolist()
    words = [TimedWord(" " * (t > start) + "word", t, t + 0.5) for t in times]
    text = "".join(word.text for word in words)
    return Segment(start, end, None, text, words=tuple(words))


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [(0, "0"), (4, "1"), (8, None), (9, "0")]),
        ({"known": "b"}, [(0, "0"), (4, "B"), (8, None), (9, "0")]),
        ({"most": 1}, [(0, "0"), (8, None), (9, "0")]),
        ({"most": 1, "known": "a"}, [(0, "A"), (8, None), (9, "A")]),
        ({"most": 1, "has_model": False}, [(0, "0"), (8, None), (9, "0")]),
        ({"has_model": False}, [(0, None), (8, None), (9, None)]),
    ],
)
async def test_an_unnamed_segment_is_split_where_the_voice_changes(settings, expected):
    audio = np.concatenate([tone(*t) for t in zip("abca", (4, 4, 1, 3))])
    said = [sentence(0, 8), replace(sentence(8, 9), text="[Music]"), sentence(9, 12)]
    recording = Recording(named=False, **settings)
    turns = [s for s, _ in await recording.link(said, Window(audio, RATE))]
    assert [(turn.start, turn.speaker) for turn in turns] == expected
    assert " ".join(t.text for t in turns) == " ".join(s.text for s in said)
    assert len(recording.result.warnings) == (settings == {"has_model": False})
    if settings == {"most": 1}:
        assert not recording.heard


def test_pieces_have_no_pauses_and_nobody_talks_over_them():
    both = tone("a", 20) + tone("b", 20)
    audio = np.r_[tone("a", 10), both, tone("_", 20), tone("a", 10)]
    said = [Segment(0, 60, "0", "word " * 99), Segment(10, 30, "1", "word " * 50)]
    said.append(Segment(0, 60, None, "[Music]"))
    pieces = choose_pieces(said, Window(audio, RATE), "01")
    assert [piece.duration for piece in pieces["0"]] == [2] * 6
    assert all(spectrum(piece)[0] > 0.999 for piece in pieces["0"])
    assert all(piece.audio.std() > 0.7 for piece in pieces["0"])
    assert all(spectrum(piece)[1] > 0.7 for piece in pieces["1"]) and pieces["1"]


def test_an_earlier_run_keeps_only_what_is_finished():
    earlier = TranscriptionResult("de", prompt_tokens=7, completion_tokens=5)
    for start, end, channel in [(0, 4, 1), (10, 30, 0), (20, 22, 1)]:
        earlier.add(Segment(start, end, str(channel), "So.", channel=channel))
    earlier.add(TextDelta("Unfinished", 3))
    for code, message, start, end in [
        ("loop", "Channel 1: Kept.", 4, 20),
        ("broken_off", "Channel 1: Ahead of its channel.", 25, 28),
        ("damaged_audio", "Comes again.", 1, 2),
    ]:
        earlier.warn(AudioWarning(code, message, start, end), "length")
    run, result = EarlierRun(earlier), TranscriptionResult()
    run.restore(result)
    assert (result.text, result.segments) == ("So. So. So.", earlier.segments)
    assert [warning.message for warning in result.warnings] == ["Channel 1: Kept."]
    assert (result.finish_reason, run.language) == ("repetition", "de")
    assert (result.prompt_tokens, result.completion_tokens) == (7, 5)
    rests = [run.rest_of(Window(tone("a", 30), RATE, 0, c)) for c in range(3)]
    assert [rest and rest.start for rest in rests] == [None, 22, 20]


@pytest.mark.parametrize(("pause_s", "start"), [(1, 5.45), (0.2, 5.3)])
def test_resumed_work_begins_after_the_rest_of_the_last_word(pause_s, start):
    audio = np.r_[tone("a", 5.2), tone("_", pause_s), tone("b", 3)]
    run = EarlierRun(TranscriptionResult(segments=[Segment(0, 5, "0", "So.")]))
    assert run.rest_of(Window(audio, RATE)).start == pytest.approx(start)


class TestLoading:
    @pytest.fixture(autouse=True)
    def silent_hub(self, monkeypatch, tmp_path):
        """A Hub that takes connections and never answers, and an empty cache."""
        with socket.create_server(("127.0.0.1", 0)) as server:
            api = type(loading.hf_api())(
                f"http://127.0.0.1:{server.getsockname()[1]}", token=False
            )
            monkeypatch.setattr(loading, "hf_api", lambda: api)
            monkeypatch.setattr(loading, "_HUB_TIMEOUT_S", 0.1)
            monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
            monkeypatch.delenv(loading.SETTING, raising=False)
            yield

    @pytest.mark.parametrize("setting", [None, "", "owner/name@v1:a.onnx"])
    def test_start_needs_no_network(self, monkeypatch, setting):
        if setting is not None:
            monkeypatch.setenv(loading.SETTING, setting)
        assert loading.load_voice_model("owner/checkpoint", None) is None

    @pytest.mark.parametrize("name", ["/gone/a.onnx", "models/a.onnx", "./a", __file__])
    def test_a_wrong_file_is_the_operators_error(self, monkeypatch, name):
        monkeypatch.setenv(loading.SETTING, name)
        with pytest.raises(ValueError, match=f"{loading.SETTING}={name} cannot"):
            loading.load_voice_model("owner/checkpoint", None)

    def test_the_setting_goes_before_the_checkpoint_and_that_before_the_default(
        self, monkeypatch, tmp_path
    ):
        def add(repository, revision, file):
            folder = tmp_path / f"models--{repository.replace('/', '--')}"
            (path := folder / "snapshots" / revision / file).parent.mkdir(parents=True)
            path.touch()
            return path

        monkeypatch.setattr(loading, "VoiceModel", lambda path: path)
        commit = "0" * 40
        for name in (loading._DEFAULT, ("owner/own", commit, "voice_model.onnx")):
            assert add(*name) == loading.load_voice_model("owner/own", commit)
        monkeypatch.setenv(loading.SETTING, f"owner/name@{commit}:a.onnx")
        named = add("owner/name", commit, "a.onnx")
        assert loading.load_voice_model("owner/own", commit) == named
