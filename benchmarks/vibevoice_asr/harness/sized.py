# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Checkpoints of any size, which write a given answer in the real number of tokens.

Every weight is dense and random. The embeddings are so large that the last token
outlasts the layers, and the head looks the next one up from it. That gives the same
answer to any audio.
"""

import json
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import regex as re
import torch
from safetensors.torch import save_file
from tokenizers import Regex, decoders
from transformers import (
    GenerationConfig,
    PreTrainedTokenizerBase,
    TokenizersBackend,
    VibeVoiceAsrConfig,
    VibeVoiceAsrForConditionalGeneration,
)

from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.answer import (
    write_answer,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment

from . import checkpoints, reference
from .answers import make_segments, split_tokens
from .scripted import END

REAL_LAYERS = 28
REAL_DECODER = {
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "max_position_embeddings": 131072,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
}
_REAL_VOCABULARY = 152064
# The smallest sizes that have the real context, for when only the rest should count.
TINY_ENCODER = {"num_filters": 1, "depths": [0] * 7}
TINY_DECODER = {
    **checkpoints.SMALL_DECODER,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": REAL_DECODER["max_position_embeddings"],
}

WINDOW_S = 15
"""The length of the recording whose answer a checkpoint writes by default."""

_EMBEDDING_STD = 32.0
# Weights repeat this many random numbers, which is far quicker than drawing each.
_POOL = 1_000_003


def real_width(layers: int) -> dict[str, Any]:
    """The vocabulary shrinks with the layers, so the head keeps its share of a step."""
    vocabulary = 64 * round(_REAL_VOCABULARY * layers / REAL_LAYERS / 64)
    return {**REAL_DECODER, "num_hidden_layers": layers, "vocab_size": vocabulary}


@dataclass
class SizedModel:
    encoder: dict[str, Any]
    """`{}` gives the full-size encoders."""
    decoder: dict[str, Any]
    segments: list[Segment] = field(default_factory=lambda: make_segments(WINDOW_S))
    """What it writes."""

    @cached_property
    def _answer_tokens(self) -> list[str]:
        """A token can have only one successor, so each is numbered to be unique."""
        tokens = split_tokens(write_answer(self.segments))
        return [f"{token}‹{number}›" for number, token in enumerate(tokens)]

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        """With a token for each word, prompts are as long as the real tokenizer's."""
        qwen = checkpoints.small_tokenizer(reference.trained_prompt(1), size=512)
        qwen.add_tokens(self._answer_tokens)
        # Decoding drops the tokens' numbers. Qwen's class would not load this decoder.
        unnumber = decoders.Replace(Regex(r"‹\d+›"), "")
        backend = qwen.backend_tokenizer
        backend.decoder = decoders.Sequence([decoders.ByteLevel(), unnumber])
        return TokenizersBackend(tokenizer_object=backend, **qwen.special_tokens_map)

    @cached_property
    def config(self) -> VibeVoiceAsrConfig:
        config = checkpoints.make_config(self.tokenizer, self.encoder, self.decoder)
        config.architectures = [VibeVoiceAsrForConditionalGeneration.__name__]
        config.dtype = config.get_text_config().dtype = torch.bfloat16
        return config

    @cached_property
    def _shapes(self) -> dict[str, torch.Tensor]:
        with torch.device("meta"):
            return VibeVoiceAsrForConditionalGeneration(self.config).state_dict()

    def count(self, part: str = "") -> int:
        """The number of weights with `part` in their name."""
        return sum(w.numel() for name, w in self._shapes.items() if part in name)

    def __str__(self) -> str:
        decoder = self.config.get_text_config()
        encoders = f"encoders of {self.encoder or 'full size'}"
        return (
            f"{encoders}, and a decoder of {decoder.num_hidden_layers} layers "
            f"of width {decoder.hidden_size} with {decoder.vocab_size} tokens"
        )

    def save_config(self, folder: Path) -> None:
        """All of an -HF checkpoint but the weights, for `--load-format dummy`."""
        self.config.save_pretrained(folder)
        end = self.tokenizer.eos_token_id
        GenerationConfig(eos_token_id=end, pad_token_id=end).save_pretrained(folder)
        checkpoints.save_processor(self.tokenizer, folder)

    def _script(self, name: str, weight: torch.Tensor, codes: torch.Tensor) -> None:
        """Write the answer into the embeddings or the head."""
        if "embed_tokens" in name:
            weight[: len(codes)] = codes
            weight *= _EMBEDDING_STD
        elif "lm_head" in name:
            answer = map(self.tokenizer.get_vocab().get, [*self._answer_tokens, END])
            ids = [self.tokenizer.encode("\n")[-1], *answer]
            directions = torch.nn.functional.normalize(codes).to(weight.dtype)
            weight[ids[1:]] = directions[ids[:-1]]

    def save(self, folder: Path) -> None:
        """A whole -HF checkpoint, with no more than one layer in memory at a time."""
        self.save_config(folder)
        generator = torch.Generator().manual_seed(0)
        pool = torch.randn(_POOL, generator=generator)
        width = self.config.get_text_config().hidden_size
        codes = torch.randn(len(self.tokenizer), width, generator=generator)

        def make(name: str) -> torch.Tensor:
            like = self._shapes[name]
            mean, std = checkpoints.mean_and_std(name, like)
            values = (pool[: like.numel()] * std + mean).bfloat16()
            values = values.repeat(-(-like.numel() // _POOL))[: like.numel()]
            self._script(name, weight := values.view(like.shape), codes)
            return weight

        def shard_of(name: str) -> list[str]:
            return re.findall(r"^\w+\.\w+(?:\.layers\.\d+)?", name)

        files: dict[str, str] = {}
        for number, (_, names) in enumerate(groupby(self._shapes, shard_of)):
            weights = {name: make(name) for name in names}
            file = f"model-{number}.safetensors"
            save_file(weights, folder / file, metadata={"format": "pt"})
            files |= dict.fromkeys(weights, file)
        index = json.dumps({"metadata": {}, "weight_map": files})
        (folder / "model.safetensors.index.json").write_text(index)


def tiny(segments: list[Segment]) -> SizedModel:
    return SizedModel(TINY_ENCODER, TINY_DECODER, segments)
