# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The same speech gives the same transcript, however it was saved."""

import numpy as np
import pytest

from demo import accuracy

from ..multimodal.media.audio_files import KINDS, save


@pytest.fixture(scope="module")
def sample():
    manifest = accuracy.HELD_OUT.with_name("sample.json")
    return accuracy.load_clips(manifest)["sample"]


def transcribe(server, data, name="recording.WAV"):
    return server.client.audio.transcriptions.create(
        model="miniature", file=(name, data), response_format="diarized_json"
    )


def said(segments):
    return [(str(segment.speaker), segment.text) for segment in segments]


@pytest.mark.parametrize("kind", [*KINDS, "vorbis"])
def test_kind_of_file(server, sample, kind):
    audio, rate = sample.samples()
    if kind == "vorbis":
        data = accuracy.encode(audio, rate, "ogg")
    else:
        data = save(audio, rate, **KINDS[kind])
    result = transcribe(server, data)
    assert result.duration == pytest.approx(len(audio) / rate, abs=0.1)
    assert said(result.segments) == said(sample.segments)

    # Chat gets the very same samples: they have the hash of a cached item.
    hits = server.metric("vllm:mm_cache_hits_total")
    clip = accuracy.Clip(data, "wav", ())
    answer = accuracy.transcribe(server.client, "miniature", clip)
    assert said(accuracy.parse(answer)) == said(sample.segments)
    assert server.metric("vllm:mm_cache_hits_total") == hits + 1


@pytest.mark.parametrize("first", [{"layout": "stereo"}, {"to_rate": 16000}])
def test_recording_that_changes_on_the_way(server, sample, first):
    audio, rate = sample.samples()
    halves = np.split(audio, [int(3.5 * rate)])
    data = b"".join(
        save(half, rate, "adts", "aac", **kind)
        for half, kind in zip(halves, [first, {}])
    )
    assert said(transcribe(server, data).segments) == said(sample.segments)


@pytest.mark.parametrize("samples", [1, 1000, 5 * 96000])
def test_digital_silence_is_answered(server, samples):
    assert transcribe(server, accuracy.encode(np.zeros(samples), 96000)).segments == []
