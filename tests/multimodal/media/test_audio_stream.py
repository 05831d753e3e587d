# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import io
import struct

import librosa
import numpy as np
import pytest
import soundfile

from vllm.multimodal.media.audio import load_audio
from vllm.multimodal.media.audio_stream import measure_audio

from .audio_files import KINDS, save

pytestmark = pytest.mark.skip_global_cleanup

RATE = 24000


def tone(seconds, hertz=440, rate=RATE):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(seconds * rate) / rate)


def load(data, **limits):
    audio, rate = load_audio(io.BytesIO(data), sr=RATE, backend="stream", **limits)
    assert rate == RATE and audio.dtype == np.float32
    return audio


def assert_is_tone(audio, seconds, slack=0.1):
    assert len(audio) / RATE == pytest.approx(seconds, abs=slack)
    for second in np.array_split(audio, round(seconds)):
        pitch = np.abs(np.fft.rfft(second)).argmax() * RATE / len(second)
        assert pitch == pytest.approx(440, abs=2)
        assert second.std() == pytest.approx(0.5 / np.sqrt(2), rel=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_file_gives_the_same_sound(kind):
    data = save(tone(5), RATE, **KINDS[kind])
    assert_is_tone(load(data, max_duration_s=600), 5)
    assert measure_audio(io.BytesIO(data)) == pytest.approx(5, abs=0.1)


AAC = {"format": "adts", "codec": "aac"}
MP3 = {"format": "mp3", "codec": "mp3"}
OPUS = {"format": "ogg", "codec": "libopus"}


@pytest.mark.parametrize(
    "halves",
    [
        ({**AAC, "layout": "stereo"}, AAC),
        (AAC, {**AAC, "layout": "stereo"}),
        ({**AAC, "to_rate": 16000}, AAC),
        (MP3, MP3),
        ({**MP3, "to_rate": 22050}, {**MP3, "layout": "stereo"}),
        (OPUS, OPUS),
    ],
    ids=["fewer channels", "more channels", "rate", "mp3", "unlike mp3", "ogg"],
)
def test_joined_files_play_to_the_end_at_the_right_speed(halves):
    data = b"".join(save(tone(5), RATE, **half) for half in halves)
    assert_is_tone(load(data), 10, slack=0.25)


@pytest.mark.parametrize("kind", ["flac", "16-bit stereo wav", "webm with no duration"])
def test_cut_off_file_gives_what_it_has(kind):
    data = save(tone(30), RATE, **KINDS[kind])
    assert_is_tone(load(data[: len(data) // 2]), 15, slack=1)


def test_damage_is_logged(caplog_vllm):
    data = save(tone(30), RATE, **KINDS["flac"])
    load(data)
    assert not caplog_vllm.text
    load(data[: len(data) // 2])
    assert "damaged or cut off" in caplog_vllm.text


def test_tags_need_not_be_utf8():
    data = save(tone(2), RATE).replace(b"Lavf", "Müßé".encode("cp1252"))
    assert_is_tone(load(data), 2)


@pytest.mark.parametrize("name", ["a.MP3", "a.wav", "a.txt", "a"])
def test_extension_does_not_matter(tmp_path, name):
    (tmp_path / name).write_bytes(save(tone(2), RATE, **KINDS["flac"]))
    assert_is_tone(load_audio(tmp_path / name, sr=RATE, backend="stream")[0], 2)


@pytest.mark.parametrize("rate", [8000, 22050, 24000, 44100, 96000])
@pytest.mark.parametrize("channels", [1, 2, 3, 6])
def test_samples_equal_librosas(rate, channels):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (3 * rate + 17, channels))
    soundfile.write(file := io.BytesIO(), noise, rate, format="WAV")
    expected, _ = librosa.load(io.BytesIO(file.getvalue()), sr=RATE)
    actual = load(file.getvalue())
    assert len(expected) - len(actual) in (0, 1)
    np.testing.assert_allclose(actual, expected[: len(actual)], atol=1e-5)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"Minutes of the meeting.\n" * 50, "not an audio or video file"),
        (save(None, RATE, "mp4", codec=None, picture="mpeg4"), "no audio track"),
        (save(tone(1), RATE)[:78], "no samples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal_names_the_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        load(data)


def test_playlist_does_not_read_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(save(tone(1), RATE))
    with pytest.raises(ValueError, match="not an audio or video file"):
        load(b"ffconcat version 1.0\nfile other.wav\n")


def test_limits_count_samples():
    data = save(tone(5), RATE, **KINDS["piped wav"])
    assert len(load(data, max_duration_s=5, max_decode_bytes=20 * RATE)) == 5 * RATE
    with pytest.raises(ValueError, match="VLLM_MAX_AUDIO_DECODE_DURATION_S"):
        load(data, max_duration_s=4.999)
    with pytest.raises(ValueError, match="VLLM_MAX_AUDIO_DECODE_BYTES"):
        load(data, max_decode_bytes=20 * RATE - 1)


def test_tiny_rate_is_refused_before_it_is_resampled():
    data = bytearray(save(tone(5), RATE))
    struct.pack_into("<II", data, 24, 1, 2)
    with pytest.raises(ValueError, match="maximum allowed duration"):
        load(bytes(data), max_duration_s=600)


def test_damaged_bytes_give_audio_or_a_value_error():
    rng = np.random.default_rng(0)
    outcomes = set()
    for arguments in KINDS.values():
        data = np.frombuffer(save(tone(1), RATE, **arguments), np.uint8)
        for reach in (64, 512, len(data)) * 3:
            damaged = data[: rng.integers(len(data) // 2, len(data))].copy()
            places = rng.integers(0, min(reach, len(damaged)), 6)
            damaged[places] = rng.integers(0, 256, 6)
            try:
                outcomes.add(len(load(damaged.tobytes(), max_duration_s=60)) > 0)
            except ValueError as error:
                assert type(error).__module__.split(".")[0] in ("builtins", "vllm")
                outcomes.add(False)
    assert outcomes == {True, False}
