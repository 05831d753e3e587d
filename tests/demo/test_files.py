# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The same speech gives the same transcript, however it was saved."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import regex as re
import srt
import webvtt

from demo import accuracy
from examples.speech_to_text.vibevoice_asr import subtitle_client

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


def test_subtitle_client_needs_only_openai():
    source = Path(subtitle_client.__file__).read_text()
    imported = set(re.findall(r"^\s*(?:from|import) (\w+)", source, re.M))
    assert imported - sys.stdlib_module_names == {"openai"}


def test_subtitle_client_writes_what_came_of_a_broken_stream():
    segments = [subtitle_client.Segment(3600.5, 3601, "1", "a <i>b</i>")]
    (cue,) = srt.parse(subtitle_client.WRITERS["srt"](segments))
    assert (cue.start.total_seconds(), cue.end.total_seconds()) == (3600.5, 3601)
    assert cue.content == "Speaker 1: a <\u2060i>b<\u2060/i>"
    (cue,) = webvtt.from_string(subtitle_client.WRITERS["vtt"](segments))
    assert (cue.start, cue.text) == (
        "01:00:00.500",
        "Speaker 1: a &lt;i&gt;b&lt;/i&gt;",
    )


def test_subtitle_client(server, sample, tmp_path, capsys):
    (tmp_path / "day one.WAV").write_bytes(sample.audio)
    (tmp_path / "notes.txt").write_text("Not a recording.")
    (tmp_path / "broken.mp3").write_text("Not a recording either.")
    shutil.copy(accuracy.HELD_OUT / "silence.flac", tmp_path)
    (tmp_path / "silence.srt").write_text("Edited by hand.")

    assert subtitle_client.main([str(tmp_path), "--url", server.url]) == 1
    assert "broken.mp3 is not whole" in capsys.readouterr().err
    assert len(list(tmp_path.glob("*.srt"))) == 2
    assert (tmp_path / "silence.srt").read_text() == "Edited by hand."
    cues = srt.parse((tmp_path / "day one.srt").read_text())
    assert [cue.content for cue in cues] == [
        f"Speaker {speaker}: {text}" for speaker, text in said(sample.segments)
    ]
