# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Speech that training never saw becomes the right words, by every route."""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import numpy as np
import pytest
import regex as re
import torch
from transformers import AutoTokenizer

from demo import accuracy
from examples.speech_to_text.vibevoice_asr import offline
from vllm import SamplingParams
from vllm.entrypoints.speech_to_text.segments.offline import OfflineTranscriber
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.model_executor.models.vibevoice_asr.encoder import (
    AudioBatch,
    TiledAudioTower,
)
from vllm.multimodal.media.audio_stream import load_audio_stream

from ..models.vibevoice_asr import reference
from ..models.vibevoice_asr.checkpoints import load_reference
from ..models.vibevoice_asr.offline import in_process_llm


def assert_meets_the_targets(clips, answers):
    score = accuracy.score(list(clips), list(answers))
    assert score.word_error_rate <= 0.02
    assert score.valid_json >= 0.99
    assert score.right_speaker >= 0.95
    assert score.median_time_error <= 0.15


def test_held_out_sample_meets_the_targets(clips, answers):
    assert_meets_the_targets(clips.values(), answers.values())


def test_silence_and_noise_give_no_segments(clips, answers):
    assert [answers[k] for k, clip in clips.items() if not clip.segments] == ["[]"] * 4


@pytest.mark.parametrize("change", [accuracy.as_stereo_mp3, accuracy.quieter])
def test_programs_output_as_people_save_it(server, clips, change):
    changed = [change(clip) for name, clip in clips.items() if "program" in name]
    answers = [accuracy.transcribe(server.client, "miniature", c) for c in changed]
    assert accuracy.score(changed, answers).word_error_rate <= 0.05


def test_transcripts_equal_transformers(miniature, clips, answers):
    model, tokenizer = (
        load_reference(miniature),
        AutoTokenizer.from_pretrained(miniature),
    )
    for name in clips:
        audio, _ = load_audio_stream(accuracy.HELD_OUT / f"{name}.flac", sr=24000)
        assert reference.transcribe(model, tokenizer, audio) == answers[name]


def test_sixteen_at_once_equal_one_at_a_time(server, clips, answers):
    def uncached(clip):
        messages = accuracy.messages(clip)
        # It stands in for the audio's hash, so the encoder runs again.
        messages[0]["content"][0]["uuid"] = str(uuid4())
        completion = server.client.chat.completions.create(
            model="miniature", messages=messages
        )
        return completion.choices[0].message.content

    hits = server.metric("vllm:mm_cache_hits_total")
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(uncached, clips.values())) == list(answers.values())
    assert server.metric("vllm:mm_cache_hits_total") == hits


def test_responses_equal_chat(server, clips, answers):
    for name, clip in clips.items():
        response = server.client.responses.create(
            model="miniature", input=accuracy.messages(clip)
        )
        assert response.output_text == answers[name]


def test_transcriptions_equal_chat(server, clips, answers):
    for name, clip in clips.items():
        result = server.client.audio.transcriptions.create(
            model="miniature", file=clip.audio, response_format="diarized_json"
        )
        assert [(s.start, s.end, int(s.speaker), s.text) for s in result.segments] == [
            (s.start, min(s.end, result.duration), s.speaker, s.text)
            for s in accuracy.parse(answers[name])
        ]


@pytest.mark.slow_test
class TestOffline:
    @pytest.fixture(scope="class")
    def llm(self, miniature):
        settings = {"dtype": "float32", "enforce_eager": True, "max_model_len": 1024}
        with in_process_llm(miniature, **settings) as llm:
            yield llm

    @staticmethod
    def transcribe(llm, clips):
        assert llm.reset_prefix_cache()
        llm.llm_engine.reset_encoder_cache()
        chats = [accuracy.messages(clip) for clip in clips.values()]
        results = llm.chat(chats, SamplingParams(temperature=0, max_tokens=256))
        return [result.outputs[0].text for result in results]

    def test_equals_chat(self, llm, clips, answers):
        assert self.transcribe(llm, clips) == list(answers.values())

    def test_a_file(self, llm, clips):
        result = OfflineTranscriber(llm).transcribe(accuracy.HELD_OUT / "turns-2a.flac")
        assert [s.text for s in result.segments] == [
            s.text for s in clips["turns-2a"].segments
        ]

    def test_many_inputs_of_every_kind(self, llm, clips, tmp_path):
        path, clip = accuracy.HELD_OUT / "turns-2a.flac", clips["turns-2a"]
        audio, rate = clip.samples()
        unsigned = np.round(audio / np.abs(audio).max() * 127 + 128).astype(np.uint8)
        with path.open("rb") as file:
            good = [path, str(path), file, (audio, rate), (np.stack([audio] * 2), rate)]
            good += [((audio * 32767).astype(np.int16), rate), (unsigned, rate)]
            inputs = [tmp_path / "gone.wav", np.zeros(0), *good]
            results = OfflineTranscriber(llm).transcribe_many(iter(inputs))
            gone, empty, *rest = sorted(results, key=lambda done: done.index)
        assert isinstance(gone.error, OSError) and "no samples" in str(empty.error)
        said = " ".join(segment.text for segment in clip.segments)
        assert [done.result.text for done in rest] == [said] * len(good)
        rest[0].result.save(tmp_path / "a.json")
        loaded = SavedTranscript.load(tmp_path / "a.json")
        assert loaded.format("srt") == rest[0].result.format("srt")

    def test_names_carry_over_from_a_saved_transcript(self, llm, tmp_path):
        transcriber, path = (
            OfflineTranscriber(llm),
            accuracy.HELD_OUT / "turns-5-long.flac",
        )
        transcriber.transcribe(path).rename({0: "Ada"}).save(tmp_path / "week1.json")
        later = transcriber.transcribe(path, start=3.2, end=11, speakers_from=tmp_path)
        assert later.speakers == ["0", "Ada"]

    def test_a_caller_that_stops_early_leaves_no_request(self, llm, clips):
        transcriber = OfflineTranscriber(llm)
        paths = [accuracy.HELD_OUT / f"turns-{n}.flac" for n in ("1a", "5-long") * 2]
        assert next(transcriber.transcribe_many(paths)).result.text
        assert not llm.llm_engine.has_unfinished_requests()
        stretch = transcriber.transcribe(paths[1], end=3, max_speakers=1, logprobs=True)
        assert stretch.speakers == ["0"] and stretch.segments[0].words[0].probability

    @pytest.mark.asyncio
    async def test_a_file_in_a_notebook(self, llm, clips):
        self.test_a_file(llm, clips)

    def test_example_takes_long_files_and_goes_on_after_a_bad_one(
        self, llm, clips, tmp_path, monkeypatch, capsys
    ):
        clip = clips["turns-3b"]
        audio, rate = clip.samples()
        (tmp_path / "long.wav").write_bytes(accuracy.encode(np.tile(audio, 4), rate))
        (tmp_path / "bad.mp3").write_text("Not a recording.")
        files = [tmp_path / name for name in ("bad.mp3", "missing.mp3", "long.wav")]
        monkeypatch.setattr(offline.LLM, "from_engine_args", lambda args: llm)
        assert offline.main(Namespace(files=files, hotwords=None)) == 1
        output = capsys.readouterr()
        assert output.err.count("was not transcribed") == 2
        assert re.findall(r"Speaker (\d): (.*)", output.out) == 4 * [
            (str(segment.speaker), segment.text) for segment in clip.segments
        ]

    @pytest.mark.parametrize("fault", ["zeroed", "swapped"])
    def test_a_fault_in_the_audio_misses_the_targets(
        self, llm, clips, monkeypatch, fault
    ):
        forward = TiledAudioTower.forward

        def faulty(self, batch):
            if fault == "zeroed":
                return torch.zeros_like(forward(self, batch))
            swapped = [*batch.waveforms[1::-1], *batch.waveforms[2:]]
            return forward(self, AudioBatch(swapped, batch.hop_length))

        monkeypatch.setattr(TiledAudioTower, "forward", faulty)
        answers = self.transcribe(llm, clips)
        with pytest.raises(AssertionError, match="word_error_rate"):
            assert_meets_the_targets(clips.values(), answers)
