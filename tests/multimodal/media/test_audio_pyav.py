# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The PyAV back end, which other models use."""

import io

import av
import numpy as np
import pytest
import soundfile

from vllm.multimodal.media.audio import load_audio_pyav

from .audio_files import record

pytestmark = pytest.mark.skip_global_cleanup

RATE = 48000
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (2, RATE))


@pytest.mark.parametrize("sr", [None, 16000])
@pytest.mark.parametrize(("format", "codec"), [("mp4", "aac"), ("webm", "libopus")])
def test_samples_are_pyavs_own_whatever_the_timestamps(format, codec, sr):
    data = record(
        NOISE, rate=RATE, format=format, codec=codec, video_s=4, retime=lambda t: t + 2
    )
    with av.open(io.BytesIO(data)) as container:
        frames = list(container.decode(audio=0))
    if sr:
        resampler = av.AudioResampler("fltp", "mono", sr)
        frames = [out for frame in frames for out in resampler.resample(frame)]
    expected = np.concatenate([frame.to_ndarray() for frame in frames], axis=1)
    for mono, samples in ((False, expected), (True, expected.mean(axis=0))):
        audio, rate = load_audio_pyav(io.BytesIO(data), sr=sr, mono=mono)
        assert rate == (sr or RATE)
        np.testing.assert_array_equal(audio, samples)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT", "DOUBLE"])
def test_packed_formats_equal_soundfiles(subtype):
    soundfile.write(file := io.BytesIO(), NOISE.T, RATE, subtype, format="WAV")
    expected, _ = soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")
    audio, _ = load_audio_pyav(file, sr=None, mono=False)
    np.testing.assert_array_equal(audio, expected.T)


@pytest.mark.parametrize("mono", [True, False])
@pytest.mark.parametrize("sr", [None, 16000])
@pytest.mark.parametrize("halves", [(1, 2), (2, 1)])
def test_channels_may_change(halves, sr, mono):
    data = b"".join(
        record(NOISE[:channels], rate=RATE, format="adts", codec="aac")
        for channels in halves
    )
    audio, rate = load_audio_pyav(io.BytesIO(data), sr=sr, mono=mono)
    assert audio.shape[-1] / rate == pytest.approx(2, abs=0.1)
    assert audio[..., -rate // 2 :].std() > 0.05


def test_damage_is_an_error_and_a_cut_off_end_is_not():
    data = record(NOISE, rate=RATE, format="flac", codec="flac")
    audio, _ = load_audio_pyav(io.BytesIO(data[: len(data) // 2]), sr=None)
    assert len(audio) / RATE == pytest.approx(0.5, abs=0.15)
    data = record(NOISE, rate=RATE, format="mp4", codec="aac")
    with pytest.raises(ValueError, match="Invalid or corrupted audio data"):
        load_audio_pyav(io.BytesIO(data[:4000] + bytes(2000) + data[6000:]))
