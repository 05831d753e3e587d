# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import transformers

from benchmarks.vibevoice_asr import espeak
from benchmarks.vibevoice_asr import word_times as benchmark
from vllm.entrypoints.speech_to_text.segments.transcript import aligner as module
from vllm.entrypoints.speech_to_text.segments.transcript.aligner import CtcAligner
from vllm.entrypoints.speech_to_text.segments.transcript.word_times import (
    estimate_word_times,
)
from vllm.model_executor.models.interfaces_segments import Segment
from vllm.transformers_utils.repo_utils import hf_api

from ...entrypoints.unit_tests.speech_to_text.segments.test_word_times import (
    check_contract,
)

pytestmark = pytest.mark.skip_global_cleanup

TEXT = "The café didn’t open until noon, so we walked along the river instead."
TINY = transformers.Wav2Vec2Config(
    vocab_size=6,
    hidden_size=16,
    num_hidden_layers=1,
    num_attention_heads=1,
    intermediate_size=16,
    conv_dim=[4] * 7,
)


@pytest.fixture(scope="module")
def checkpoint():
    if not espeak.is_installed():
        pytest.skip("espeak-ng is not installed")
    try:
        patterns = ["*.json", "*.safetensors"]
        return hf_api().snapshot_download(
            "facebook/wav2vec2-base-960h", allow_patterns=patterns
        )
    except OSError as error:
        pytest.skip(f"The aligner is not available: {error}")


@pytest.fixture(scope="module")
def aligner(checkpoint):
    return CtcAligner(checkpoint)


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    """Random weights, which know the letters a, b and c."""
    folder = tmp_path_factory.mktemp("aligner")
    vocabulary = folder / "vocab.json"
    tokens = ["<pad>", "<unk>", "|", *"abc"]
    vocabulary.write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    transformers.Wav2Vec2CTCTokenizer(str(vocabulary)).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    transformers.Wav2Vec2ForCTC(TINY).save_pretrained(folder)
    return CtcAligner(str(folder))


def errors(segment, words, truth):
    starts = benchmark.word_starts(replace(segment, words=words))
    return [abs(t - segment.start - truth[i]) for i, t in starts.items() if i in truth]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: transformers.Wav2Vec2Model(TINY), "no weights for lm_head"),
        (transformers.BertConfig, "BertConfig"),
        (transformers.Wav2Vec2FeatureExtractor, "config.json"),
    ],
)
def test_what_is_no_ctc_model_is_refused(tmp_path, make, reason):
    make().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=f"(?s)does not load as a CTC.*{reason}"):
        CtcAligner(str(tmp_path))


@pytest.mark.parametrize("seconds", [0, 0.001, 0.03, 2, 130])
@pytest.mark.parametrize("text", ["", "?", "a", "7 aab, 你好 c!", "abc cab " * 400])
def test_any_text_and_audio_give_words_in_order(untrained, text, seconds):
    audio = np.random.default_rng(0).standard_normal(int(seconds * 8000), np.float32)
    segment = Segment(3.0004, 3.0004 + seconds, "0", text)
    check_contract(segment, untrained.align(segment, audio, 8000))


def test_the_model_and_the_search_get_bounded_inputs(untrained, monkeypatch):
    sizes = {"samples": [], "cells": []}
    listen, align = untrained._listen, module.torchaudio.functional.forced_align

    def counted_listen(audio):
        sizes["samples"].append(len(audio))
        return listen(audio)

    def counted_align(scores, targets, blank):
        sizes["cells"].append(scores.shape[1] * targets.shape[1])
        return align(scores, targets, blank=blank)

    monkeypatch.setattr(untrained, "_listen", counted_listen)
    monkeypatch.setattr(module.torchaudio.functional, "forced_align", counted_align)
    audio = np.random.default_rng(0).standard_normal(400 * 8000, np.float32)
    untrained.align(Segment(0, 400, "0", "abc " * 2000), audio, 8000)
    assert max(sizes["samples"]) <= 20 * 16_000 and max(sizes["cells"]) <= 25e6


@pytest.mark.slow_test
def test_words_start_when_they_are_said_in_any_thread(aligner):
    clip, truth = benchmark.speak(TEXT, "en-us")
    segment = Segment(50, 50 + clip.segment.end, "0", TEXT)
    with ThreadPoolExecutor(3) as pool:
        calls = [
            pool.submit(aligner.align, segment, clip.audio, clip.rate) for _ in "123"
        ]
    (words,) = {call.result() for call in calls}
    check_contract(segment, words)
    assert not any(word.estimated for word in words)
    assert max(errors(segment, words, truth)) < 0.12
    assert words[6].start - words[5].end > 0.1, "the pause at the comma"


@pytest.mark.slow_test
def test_what_it_cannot_spell_is_estimated_between_neighbours(aligner):
    text = "We counted 1984 sheep near Moscow before dinner."
    clip, truth = benchmark.speak(text, "en-us")
    segment = replace(clip.segment, text=text.replace("Moscow", "Москва"))
    words = aligner.align(segment, clip.audio, clip.rate)
    assert [word.text for word in words if word.estimated] == [" 1984", " Москва"]
    assert max(errors(segment, words, truth)) < 0.15


@pytest.mark.slow_test
@pytest.mark.parametrize("text", ["Nobody said this.", "你好，世界。"])
def test_words_that_are_not_heard_are_estimates(aligner, text):
    segment, audio = Segment(0, 2, "0", text), np.zeros(32_000, np.float32)
    expected = estimate_word_times(segment, audio, 16_000)
    assert aligner.align(segment, audio, 16_000) == expected


@pytest.mark.slow_test
def test_windows_join_across_a_long_silence(aligner, monkeypatch):
    for name, seconds in (("_CHUNK_S", 3), ("_WINDOW_S", 6), ("_REALIGNED_S", 1)):
        monkeypatch.setattr(module, name, seconds)
    text = f"{TEXT} Later we found a bench. Nothing moved except some ducks and a dog."
    clip, truth = benchmark.speak(text, "en-us")
    cut = truth[benchmark.printed(TEXT)] - 0.05
    audio = np.insert(clip.audio, int(cut * clip.rate), np.zeros(10 * clip.rate))
    truth = {place: t + 10 * (t > cut) for place, t in truth.items()}
    segment = replace(clip.segment, end=clip.segment.end + 10)
    words = aligner.align(segment, audio, clip.rate)
    assert sum(word.estimated for word in words) <= 1
    assert max(errors(segment, words, truth)) < 0.15


@pytest.mark.slow_test
def test_the_benchmark_reports_each_method(checkpoint, tmp_path: Path):
    audio, rate, _ = espeak.say(TEXT)
    soundfile.write(tmp_path / "a.wav", audio, rate)
    segments = [{"start": 0, "end": len(audio) / rate, "text": TEXT}]
    (tmp_path / "a.json").write_text(json.dumps({"segments": segments}))
    files = [str(tmp_path / name) for name in ("a.wav", "a.json")]
    benchmark.main([*files, f"--aligner={checkpoint}", f"--output={tmp_path}/out"])
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    medians = {(row["case"], row["contender"]): row["median (s)"] for row in rows}
    assert len(medians) == 10
    assert medians["Words, against espeak-ng", "Aligned"] < 0.08
