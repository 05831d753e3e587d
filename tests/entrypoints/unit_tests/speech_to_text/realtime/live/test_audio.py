# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import av
import numpy as np
import pytest
import soxr

from vllm.entrypoints.speech_to_text.realtime.live.audio import PacketDecoder

FORMATS = [
    ("audio/pcm", 24000, "pcm_s16le"),
    ("audio/pcm", 16000, "pcm_s16le"),
    ("audio/pcmu", 8000, "pcm_mulaw"),
    ("audio/pcma", 8000, "pcm_alaw"),
]
DATA = np.random.default_rng(0).bytes(6000)


def decode(decoder, data, size):
    packets = [data[i : i + size] for i in range(0, len(data), size)]
    return np.concatenate([*map(decoder.decode, packets), decoder.flush()])


@pytest.mark.parametrize("size", [1, 7, 160, len(DATA)])
@pytest.mark.parametrize(("encoding", "rate", "codec"), FORMATS)
def test_packets_of_any_size_give_what_ffmpeg_decodes(encoding, rate, codec, size):
    ffmpeg = av.CodecContext.create(codec, "r")
    ffmpeg.sample_rate, ffmpeg.layout = rate, "mono"
    (frame,) = ffmpeg.decode(av.Packet(DATA))
    expected = frame.to_ndarray()[0].astype(np.float32) / 32768
    if rate != 24000:
        expected = soxr.resample(expected, rate, 24000)

    decoder = PacketDecoder(encoding, rate, 24000)
    for _ in range(2):  # A flush leaves nothing behind.
        np.testing.assert_allclose(decode(decoder, DATA, size), expected, atol=1e-6)


def test_a_flush_in_the_middle_of_a_sample_keeps_the_bytes_aligned():
    decoder = PacketDecoder("audio/pcm", 24000, 24000)
    parts = [decode(decoder, part, 100) for part in (DATA[:101], DATA[101:])]
    assert np.array_equal(np.concatenate(parts) * 32768, np.frombuffer(DATA, "<i2"))
