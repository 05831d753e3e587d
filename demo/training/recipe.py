# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The stages in order, from nothing to a checkpoint folder."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from benchmarks.vibevoice_asr.harness.checkpoints import save_original

from . import voices
from .espeak import render_phrases
from .hearing import Hearing
from .model import build_model
from .optimize import fit
from .splicing import Stock, encode_stock
from .text import build_tokenizer
from .vocabulary import MAX_SECONDS
from .writing import Writing


@dataclass(frozen=True)
class Recipe:
    """The defaults make the committed checkpoint."""

    seed: int = 0
    phrases: int = 12_000
    hearing_steps: int = 1_500
    clips: int = 7_000
    writing_steps: int = 2_500
    voice_steps: int = voices.VoiceRecipe.steps


def train(recipe: Recipe, work: Path, output: Path) -> dict[str, list[float]]:
    """Writes the checkpoint to `output`, and returns each stage's losses.

    A stage's file in `work` is named for the settings that it depends on, so a run
    resumes only what it would have computed itself.
    """
    work.mkdir(parents=True, exist_ok=True)
    seed = recipe.seed

    model = build_model(seed)
    name = f"{seed}-{recipe.phrases}-{recipe.hearing_steps}"
    hearing = Hearing(model, lambda: render_phrases(recipe.phrases, (seed, 0)))
    heard = fit(hearing, recipe.hearing_steps, seed, work / f"hearing-{name}.pt")

    name += f"-{recipe.clips}"
    stock = work / f"stock-{name}.pt"
    if not stock.exists():
        # The decoder must cope with the errors that the encoders make on new phrases.
        phrases = render_phrases(recipe.phrases, (seed, 1))
        rng = np.random.default_rng([seed, 2])
        encode_stock(model, phrases, recipe.clips, rng).save(stock)

    name += f"-{recipe.writing_steps}"
    tokenizer = build_tokenizer()
    torch.manual_seed(seed)
    writing = Writing(model, tokenizer, Stock.load(stock))
    written = fit(writing, recipe.writing_steps, seed, work / f"writing-{name}.pt")

    save_original(model.bfloat16(), output)
    tokenizer.save_pretrained(output)
    # The server cuts longer recordings into windows.
    settings = json.dumps({"chunk_length": MAX_SECONDS}, indent=2)
    (output / "preprocessor_config.json").write_text(settings + "\n")

    few = min(recipe.phrases, voices.VoiceRecipe.phrases)
    told = voices.train(voices.VoiceRecipe(seed, few, recipe.voice_steps), work, output)
    return {"hearing": heard, "writing": written, "voices": told}
