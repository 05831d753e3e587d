# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""OpenAI's `prediction` field in chat, and what `usage` says of it."""

import asyncio
from collections.abc import Iterable
from typing import Literal

from pydantic import model_validator

from vllm.config import VllmConfig
from vllm.entrypoints.serve.engine.protocol import (
    CompletionTokenUsageInfo,
    OpenAIBaseModel,
    UsageInfo,
)
from vllm.exceptions import VLLMValidationError
from vllm.outputs import CompletionOutput
from vllm.tokenizers import TokenizerLike
from vllm.v1.worker.gpu.spec_decode.prediction.config import uses_predictions

MAX_PREDICTION_CHARACTERS = 1_000_000


class _TextPart(OpenAIBaseModel):
    type: Literal["text"]
    text: str


class Prediction(OpenAIBaseModel):
    type: Literal["content"]
    content: str | list[_TextPart]

    @property
    def text(self) -> str:
        parts = self.content
        return parts if isinstance(parts, str) else "".join(p.text for p in parts)

    @model_validator(mode="after")
    def check_size(self) -> "Prediction":
        if len(self.text) > MAX_PREDICTION_CHARACTERS:
            raise VLLMValidationError(
                f"prediction has {len(self.text)} characters, and the limit is "
                f"{MAX_PREDICTION_CHARACTERS}.",
                parameter="prediction",
            )
        return self


async def encode_prediction(text: str, tokenizer: TokenizerLike) -> list[int]:
    # JSON can carry half of a surrogate pair, which no tokenizer takes.
    text = text.encode(errors="replace").decode()
    return await asyncio.to_thread(tokenizer.encode, text, add_special_tokens=False)


def add_prediction_usage(
    usage: UsageInfo, outputs: Iterable[CompletionOutput], config: VllmConfig
) -> None:
    """Count the drafted tokens of `outputs`. An unused prediction has none."""
    accepted = drafted = 0
    for output in outputs if uses_predictions(config.speculative_config) else ():
        if metrics := output.spec_decode_metrics:
            accepted += sum(n * steps for n, steps in enumerate(metrics.histogram))
            drafted += metrics.num_verified_tokens
    # The last step may accept tokens beyond the answer's end.
    accepted = min(accepted, usage.completion_tokens or 0)
    details = usage.completion_tokens_details or CompletionTokenUsageInfo()
    details.accepted_prediction_tokens = accepted
    details.rejected_prediction_tokens = drafted - accepted
    usage.completion_tokens_details = details
