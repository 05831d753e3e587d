# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The stages in order, from the miniature's encoders to a streaming checkpoint."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from benchmarks.vibevoice_asr.harness import streaming
from benchmarks.vibevoice_asr.harness.checkpoints import load_reference

from .. import voices
from ..espeak import render_phrases
from ..model import Model, build_model
from ..optimize import fit
from .hearing import WindowHearing
from .sessions import load_runs, save_runs
from .text import build_tokenizer
from .writing import WindowWriting

_MINIATURE = Path(__file__).parents[2] / "miniature"
_CHUNK_LENGTH = 45
"""Seconds: two windows fewer than the longest session in training."""


@dataclass(frozen=True)
class Recipe:
    """The defaults make the committed checkpoint."""

    seed: int = 0
    phrases: int = 6_000
    hearing_steps: int = 500
    clips: int = 3_000
    short_steps: int = 1_000
    long_steps: int = 900


def _build_model(seed: int) -> Model:
    """The miniature's encoders and connectors, and a new decoder."""
    first = load_reference(_MINIATURE)
    # Slower rotation leaves more of each head to match voices across a long context.
    model = build_model(seed, rope_theta=100_000.0)
    for name, part in first.model.named_children():
        if name != "language_model":
            model.model.get_submodule(name).load_state_dict(part.state_dict())
    return model


def train(recipe: Recipe, work: Path, output: Path) -> dict[str, list[float]]:
    """Writes the checkpoint to `output`, and returns each stage's losses.

    A stage's file in `work` is named for the settings that it depends on.
    """
    work.mkdir(parents=True, exist_ok=True)
    seed = recipe.seed

    model = _build_model(seed)
    name = f"{seed}-{recipe.phrases}-{recipe.hearing_steps}"
    hearing = WindowHearing(model, lambda: render_phrases(recipe.phrases, (seed, 3)))
    heard = fit(hearing, recipe.hearing_steps, seed, work / f"hearing-{name}.pt")
    del hearing

    name += f"-{recipe.clips}"
    runs = work / f"runs-{name}.pt"
    if not runs.exists():
        phrases = render_phrases(recipe.phrases, (seed, 4))
        save_runs(model, phrases, recipe.clips, np.random.default_rng([seed, 5]), runs)

    name += f"-{recipe.short_steps}"
    tokenizer = build_tokenizer()
    torch.manual_seed(seed)
    writing = WindowWriting(model, tokenizer, load_runs(runs))
    short = fit(writing, recipe.short_steps, seed, work / f"short-{name}.pt")

    name += f"-{recipe.long_steps}"
    writing.lengthen()
    long = fit(writing, recipe.long_steps, seed + 1, work / f"long-{name}.pt")

    streaming.save(model.bfloat16(), tokenizer, output, chunk_length=_CHUNK_LENGTH)
    shutil.copy(_MINIATURE / voices.FILE, output)
    return {"hearing": heard, "short": short, "long": long}
