# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The interface of speech models whose transcript can be drafted."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from .interfaces_segments import Segment

if TYPE_CHECKING:
    from vllm.config import ModelConfig
    from vllm.inputs import TokensPrompt


class WindowPrompt(NamedTuple):
    start: float
    end: float
    prompt: "TokensPrompt"


@runtime_checkable
class SupportsDraftedTranscription(Protocol):
    """For a model that implements `SupportsWindowedTranscription`."""

    @classmethod
    def _write_answer(cls, segments: Sequence[Segment]) -> str:
        """The model's answer, if it were to give these segments."""
        ...

    @classmethod
    def _cut_prompt(
        cls, prompt: "TokensPrompt", cuts: Sequence[float], config: "ModelConfig"
    ) -> tuple["TokensPrompt", list[WindowPrompt]]:
        """A prompt that means the same, and one for each window between the cuts.

        They share their multimodal items, so that the audio is encoded only once.
        A cut, given in seconds, may move a little.
        """
        ...
