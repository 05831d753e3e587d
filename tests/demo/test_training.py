# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A few steps of each stage of the miniature's training."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from demo.training import optimize, text
from demo.training.clips import Clip
from demo.training.espeak import find_library, render_phrases
from demo.training.hearing import Hearing, frame_labels
from demo.training.latents import encode
from demo.training.lessons import make_lesson
from demo.training.model import build_model, encoders
from demo.training.probes import IGNORE
from demo.training.recipe import Recipe, train
from demo.training.splicing import Stock, join
from demo.training.timeline import HOP, Turn
from demo.training.vocabulary import WORDS, draw_script
from demo.training.writing import Writing
from tests.models.vibevoice_asr.checkpoints import load_reference

pytestmark = pytest.mark.slow_test

RECIPE = Recipe(
    phrases=30, hearing_steps=10, clips=24, writing_steps=10, voice_steps=20
)


def require_espeak() -> None:
    if find_library() is None:
        pytest.skip("Training speaks through libespeak-ng, which is not installed.")


@dataclass
class Run:
    folder: Path
    losses: dict[str, list[float]]

    @property
    def weights(self) -> bytes:
        return (self.folder / "output/model.safetensors").read_bytes()


def run_in(folder: Path) -> Run:
    require_espeak()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Hearing, "batch_size", 2)
            patch.setattr(Writing, "batch_size", 2)
            patch.setattr(optimize, "_WARM_UP_STEPS", 2)
            return Run(folder, train(RECIPE, folder / "work", folder / "output"))
    finally:
        torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def run(tmp_path_factory: pytest.TempPathFactory) -> Run:
    return run_in(tmp_path_factory.mktemp("training"))


@pytest.mark.parametrize("stage", ["hearing", "writing", "voices"])
def test_loss_falls(run: Run, stage: str):
    losses = run.losses[stage]
    assert fmean(losses[-3:]) < 0.9 * losses[0]


def test_same_seed_gives_same_weights(run: Run, tmp_path: Path):
    assert run_in(tmp_path).weights == run.weights


def test_first_speech_on_an_account_equals_the_next(tmp_path: Path, monkeypatch):
    require_espeak()
    monkeypatch.setenv("HOME", str(tmp_path))
    first, second = (
        np.concatenate([phrase.pcm for phrase in render_phrases(3, (0,))])
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)


def test_finished_stages_are_not_run_again(
    run: Run, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
):
    shutil.copytree(run.folder / "work", tmp_path / "work")
    monkeypatch.delattr("demo.training.recipe.render_phrases")
    monkeypatch.setattr(Writing, "forward", None)
    assert run_in(tmp_path).weights == run.weights


def test_written_folder_loads_in_transformers(run: Run):
    folder = run.folder / "output"
    model = load_reference(folder, torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = text.BEFORE_AUDIO + "<|box_start|>" + text.after_audio(HOP, "Müller 東京")
    ids = tokenizer.encode(prompt)
    logits = model(torch.tensor([ids]), input_values=torch.zeros(1, 1, HOP)).logits

    assert tokenizer.decode(ids) == prompt
    assert ids.count(model.config.audio_token_id) == 1
    assert logits.isfinite().all()
    assert sum(file.stat().st_size for file in folder.iterdir()) <= 10_000_000


class Regression(optimize.Objective[float]):
    """A small objective that uses both sources of randomness, and can be cut off."""

    batch_size = 2

    def __init__(self, steps_allowed: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(3, 3)
        self.steps_allowed = steps_allowed

    def draw(self, rng: np.random.Generator) -> float:
        return rng.random()

    def length(self, example: float) -> int:
        return 1

    def hidden_matrices(self) -> list[torch.nn.Parameter]:
        return [w for w in self.linear.parameters() if w.ndim == 2]

    def forward(self, batch: Sequence[float]) -> dict[str, torch.Tensor]:
        if not self.steps_allowed:
            raise InterruptedError
        self.steps_allowed -= 1
        x = torch.randn(2, 3) * torch.tensor(batch)[:, None]
        return {"error": (self.linear(x) - x).square().mean()}


def test_interrupted_stage_resumes_to_the_same_result(tmp_path: Path):
    expected = optimize.fit(Regression(150), 150, 0, tmp_path / "whole.pt")
    with pytest.raises(InterruptedError):
        optimize.fit(Regression(125), 150, 0, tmp_path / "cut.pt")
    assert optimize.fit(Regression(50), 150, 0, tmp_path / "cut.pt") == expected


@torch.no_grad()
def test_training_encodes_as_transformers_does():
    model = build_model(seed=0)
    audio = 0.05 * torch.randn(2, 5 * HOP)
    expected = [encoder(audio[:, None]).latents for encoder in encoders(model)]
    torch.testing.assert_close(
        encode(model, audio), torch.cat(expected, -1), atol=1e-4, rtol=1e-4
    )


def test_evaluation_shares_no_speed_pitch_or_sequence_with_training():
    rng = np.random.default_rng(0)
    seen, unseen = (
        [draw_script(rng, "en-us", held_out=held_out) for _ in range(1000)]
        for held_out in (False, True)
    )
    assert not {s.speed for s in seen} & {s.speed for s in unseen}
    assert not {s.pitch for s in seen} & {s.pitch for s in unseen}
    assert {s.text for s in seen} & {s.text for s in unseen} <= set(WORDS)


def test_frames_are_labelled_with_the_last_word_that_ended():
    turn = Turn(voice=2, words=(4, 9), ends=(2 * HOP, 4 * HOP), start=HOP + 5)
    labels = frame_labels(Clip(np.zeros(11 * HOP), [turn]))
    assert labels["word"].tolist() == [0, 0, 0, 5, 5, 10, 10, 10, 10, 0, 0]
    assert labels["voice"].tolist() == [0, 3, 3, 3, 3, 3, 3, 3, 3, 0, 0]


def test_spliced_turns_get_new_times_and_speaker_numbers():
    first = Turn(voice=0, words=(4, 2), ends=(HOP, 3 * HOP), start=2 * HOP)
    second = Turn(voice=2, words=(9,), ends=(2 * HOP,), start=9 * HOP)
    stock = Stock()
    stock.add(Clip(np.zeros(13 * HOP), [first, second]), np.arange(13.0)[:, None])
    audio = join([*stock.final, *stock.inner, *stock.final])
    tokenizer = text.build_tokenizer()
    targets = make_lesson(audio, tokenizer.encode, "", 0).labels["next"]
    answer = tokenizer.decode(targets[targets != IGNORE], skip_special_tokens=True)

    assert audio.latents[:, 0].tolist() == [*range(9, 13), *range(2, 13)]
    assert json.loads(str(answer).removeprefix("assistant\n")) == [
        {"Start": 0.07, "End": 0.33, "Speaker": 0, "Content": "nine"},
        {"Start": 0.6, "End": 1.0, "Speaker": 1, "Content": "four two"},
        {"Start": 1.53, "End": 1.8, "Speaker": 0, "Content": "nine"},
    ]
