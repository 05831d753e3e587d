# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The clips that carry names over. Each person here is a tone of their own pitch."""

import io
import shutil

import av
import numpy as np
import pytest
import soundfile

from vllm.entrypoints.speech_to_text.segments.formats.recording_file import (
    RecordingFile,
)
from vllm.entrypoints.speech_to_text.segments.names import NamedSpeakers
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript

pytestmark = pytest.mark.skip_global_cleanup

RATE = 8000
PITCH = {"Ada": 300, "Grace": 700, "1": 1100}
TURNS = [("Ada", 0, 8), ("Grace", 6, 14), ("1", 14, 20), ("Ada", 20, 30)]


def play(turns, pitch=PITCH):
    time = np.arange(max(end for *_, end in turns) * RATE) / RATE
    return sum(
        0.3 * np.sin(2 * np.pi * pitch[name] * time) * ((start <= time) & (time < end))
        for name, start, end in turns
    )


def save(path, turns, recording, channels={}):  # noqa: B006
    segments = [
        {"speaker": n, "start": a, "end": b, "text": "Hi.", "channel": channels.get(n)}
        for n, a, b in turns
    ]
    duration = max(end for *_, end in turns)
    transcript = SavedTranscript.from_dict({"duration": duration, "segments": segments})
    transcript.recording = recording
    transcript.save(path)


def meeting(folder, name="week1", turns=TURNS, audio=None, says_which=True, **more):
    path = folder / f"audio/{name}.wav"
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, play(turns) if audio is None else audio, RATE)
    recording = RecordingFile.of(path) if says_which else None
    save(folder / f"named/{name}.json", turns, recording, **more)
    return path


def heard(clips):
    """For each clip, its seconds, and the pitches that have over 1% of its power."""
    found = {}
    for name, clip in clips.items():
        audio, rate = soundfile.read(io.BytesIO(clip))
        power = np.abs(np.fft.rfft(audio)) ** 2
        pitch = np.round(np.fft.rfftfreq(len(audio), 1 / rate), -2).astype(int)
        shares = np.bincount(pitch, power) / power.sum()
        found[name] = len(audio) / rate, np.flatnonzero(shares > 0.01).tolist()
    return found


# Grace is alone from 8 s to 14 s, less a margin beside each neighbour.
EXPECTED = {"Ada": (10, [300]), "Grace": (5.5, [700])}


def clips(*given, **options):
    return heard(NamedSpeakers(given, **options).cut_clips())


def test_each_name_gets_its_own_voice_alone_and_nothing_is_stored(tmp_path):
    meeting(tmp_path)
    (tmp_path / "named/settings.json").write_text("{}")
    save(tmp_path / "named/week1.kept-1.json", [("Adda", 0, 5)], None)
    before = set(tmp_path.rglob("*"))
    assert clips(tmp_path / "named") == EXPECTED
    assert heard(NamedSpeakers(str(tmp_path / "named")).cut_clips(["Ada"])) == {
        "Grace": EXPECTED["Grace"]
    }
    assert set(tmp_path.rglob("*")) == before


def test_speech_is_pooled_over_recordings_without_its_pauses(tmp_path):
    for week in ("week1", "week2"):
        audio = np.pad(play([("Ada", 0, 3)]), (0, 9 * RATE))
        meeting(tmp_path, week, [("Ada", 0, 12)], audio)
    assert clips(tmp_path / "named") == {"Ada": (6, [300])}


def test_fifty_names(tmp_path):
    pitch = {f"P{n}": 100 * (n % 30 + 1) for n in range(50)}
    turns = [(name, 3 * n, 3 * n + 3) for n, name in enumerate(pitch)]
    meeting(tmp_path, turns=turns, audio=play(turns, pitch))
    found = {name: pitches for name, (_, pitches) in clips(tmp_path / "named").items()}
    assert found == {name: [hertz] for name, hertz in pitch.items()}


def test_each_voice_comes_from_its_channel(tmp_path):
    turns = [("Ada", 0, 4), ("Grace", 0, 4)]
    audio = np.stack([play(turns[:1]), play(turns[1:])], axis=1)
    meeting(tmp_path, turns=turns, audio=audio, channels={"Ada": 0, "Grace": 1})
    assert clips(tmp_path / "named") == {"Ada": (4, [300]), "Grace": (4, [700])}


def test_the_voice_comes_from_the_track_that_was_transcribed(tmp_path):
    with av.open(tmp_path / "film.mka", "w") as file:
        tracks = {n: file.add_stream("pcm_s16le", RATE, layout="mono") for n in PITCH}
        for name, track in tracks.items():
            samples = (play([(name, 0, 4)]) * 2**15).astype(np.int16)[None]
            frame = av.AudioFrame.from_ndarray(samples, "s16", "mono")
            frame.rate, frame.pts = RATE, 0
            file.mux(track.encode(frame) + track.encode())
    recording = RecordingFile.of(tmp_path / "film.mka", audio_track=1)
    save(tmp_path / "film.json", [("Grace", 0, 4)], recording)
    assert clips(tmp_path / "film.json") == {"Grace": (4, [700])}


def test_recordings_are_found_after_a_move(tmp_path):
    meeting(tmp_path / "old")
    folder = (tmp_path / "old").rename(tmp_path / "new")
    assert clips(folder / "named") == EXPECTED

    moved = (folder / "audio/week1.wav").rename(tmp_path / "renamed.wav")
    with pytest.raises(ValueError, match=r"Ada, Grace.*audio/week1.wav is missing"):
        clips(folder / "named")
    assert clips(folder / "named", moved) == EXPECTED
    assert clips(folder / "named", recordings=[moved]) == EXPECTED


def test_another_recording_of_the_same_name_and_size_is_not_taken(tmp_path):
    path = meeting(tmp_path)
    soundfile.write(path, play(TURNS)[::-1], RATE)
    with pytest.raises(ValueError, match="week1.json: .*week1.wav is a different rec"):
        clips(tmp_path / "named")


@pytest.mark.parametrize("gone", ["week1", "week2"])
def test_a_missing_recording_is_only_named_if_others_have_its_people(tmp_path, gone):
    for week in ("week1", "week2"):
        meeting(tmp_path, week, [("Ada", 0, 12)])
    (tmp_path / f"audio/{gone}.wav").unlink()
    told = []
    assert clips(tmp_path / "named", tell=told.append) == {"Ada": (10, [300])}
    assert [f"{gone}.wav is missing" in message for message in told] == [True]


def test_a_transcript_that_names_no_recording_goes_by_name_and_duration(tmp_path):
    path = meeting(tmp_path, says_which=False)
    named = tmp_path / "named"
    with pytest.raises(ValueError, match="no file is named week1 and lasts 30 s"):
        clips(named, recordings=[path])
    assert clips(named, path.parent) == EXPECTED

    other = shutil.copytree(path.parent, tmp_path / "other")
    with pytest.raises(ValueError, match="may be .*audio/week1.wav or .*other/week1"):
        clips(named, path.parent, other)
    shutil.copy(path, named)
    assert clips(named) == EXPECTED
    soundfile.write(named / "week1.wav", play(TURNS[:2]), RATE)
    with pytest.raises(ValueError, match="Its recording is missing"):
        clips(named)


def test_someone_who_hardly_spoke_is_named_and_stops_nobody_else(tmp_path):
    meeting(tmp_path, turns=[("Ada", 0, 12), ("Grace", 12, 13)])
    told = []
    assert clips(tmp_path / "named", tell=told.append).keys() == {"Ada"}
    assert [message.split(",")[0] for message in told] == ["Grace cannot be recognised"]


def test_transcripts_without_names_are_refused(tmp_path):
    meeting(tmp_path, turns=[("1", 0, 5)])
    with pytest.raises(ValueError, match="gives a speaker a name"):
        NamedSpeakers(tmp_path / "named")
    with pytest.raises(FileNotFoundError):
        NamedSpeakers(tmp_path / "typo")
