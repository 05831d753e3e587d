# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The streaming miniature's lessons, and a few steps of each stage of its training."""

from statistics import fmean

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from benchmarks.vibevoice_asr.harness import streaming
from benchmarks.vibevoice_asr.harness.checkpoints import load_reference
from demo.training import optimize
from demo.training.clips import Clip
from demo.training.espeak import find_library
from demo.training.probes import IGNORE
from demo.training.streaming import text
from demo.training.streaming.hearing import WindowHearing, window_labels
from demo.training.streaming.lessons import make_lesson
from demo.training.streaming.recipe import Recipe, train
from demo.training.streaming.sessions import Window
from demo.training.streaming.windows import Word, tails, window_audio, window_words
from demo.training.timeline import HOP, Turn


@pytest.mark.parametrize("samples", [1, 70_400, 70_401, 83_200, 200_000])
def test_windows_are_the_protocols(samples):
    audio = np.arange(samples, dtype=np.float32)
    windows = window_audio(tails(Clip(audio, [])))
    np.testing.assert_array_equal(windows, streaming.cut_windows(audio))


def test_a_turn_across_two_windows_is_counted_in_each():
    turn = Turn(1, words=(4, 9, 2), ends=(2 * HOP, 5 * HOP, 8 * HOP), start=19 * HOP)
    first, second = tails(Clip(np.zeros(30 * HOP), [turn]))
    assert window_words(first) == [Word(21, 4, 1), Word(24, 9, 1)]
    assert window_words(second) == [Word(2, 9, 1), Word(5, 2, 1)]
    labels = window_labels(second)
    assert labels["early"][:7].tolist() == [0, 0, 1, 1, 1, 1, 1]
    assert labels["count"][:7].tolist() == [0, 0, 0, 0, 0, 1, 1]


def test_a_lesson_is_the_protocols_sequence():
    frames = np.zeros((26, 1))
    words = [[Word(5, 1, 2), Word(20, 3, 0)], [], [Word(2, 7, 0), Word(9, 4, 2)]]
    windows = [Window(frames, each, ends_in_speech=False) for each in words]
    tokenizer = text.build_tokenizer()
    lesson = make_lesson(windows, tokenizer.encode, "A,B", 0, np.random.default_rng(0))

    audio = f"<|object_ref_start|>{'<|box_start|>' * 26}<|object_ref_end|>"
    texts = [" \n Speaker 0:one \n Speaker 1:three", "", " seven \n Speaker 0:four"]
    chunks = [chunk + streaming.CHUNK_END for chunk in texts]
    header = f"{streaming.INSTRUCTION} and extra info: A,B\n"
    assert tokenizer.decode(lesson.ids) == header + audio + audio.join(chunks)
    (taught,) = np.nonzero(lesson.labels["next"] != IGNORE)
    assert lesson.labels["next"][taught].tolist() == lesson.ids[taught + 1].tolist()
    assert tokenizer.decode(lesson.ids[taught + 1]) == "".join(chunks)


def test_the_committed_checkpoint_is_small_and_encodes_any_text(streaming_miniature):
    tokenizer = AutoTokenizer.from_pretrained(streaming_miniature)
    sample = "Müller 東京 🎙\t\x00"
    assert tokenizer.decode(tokenizer.encode(sample)) == sample
    assert tokenizer.get_vocab() == text.build_tokenizer().get_vocab()
    assert sum(file.stat().st_size for file in streaming_miniature.iterdir()) < 10**7


@pytest.mark.slow_test
@pytest.mark.skipif(find_library() is None, reason="needs libespeak-ng")
def test_every_stage_learns_and_the_result_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(WindowHearing, "batch_size", 2)
    monkeypatch.setattr(optimize, "_WARM_UP_STEPS", 2)
    recipe = Recipe(phrases=30, hearing_steps=10, clips=8, short_steps=5, long_steps=10)
    losses = train(recipe, tmp_path / "work", tmp_path / "output")

    assert fmean(losses["hearing"][-3:]) < 0.9 * losses["hearing"][0]
    assert losses["short"][-1] < 0.9 * losses["short"][0]
    assert fmean(losses["long"][-3:]) < 0.9 * losses["long"][0]
    model = load_reference(tmp_path / "output", torch.float32)
    assert all(weight.isfinite().all() for weight in model.parameters())
