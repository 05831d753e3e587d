# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The interface of speech models that write text after each window of audio."""

from collections.abc import Sequence
from typing import (
    TYPE_CHECKING,
    ClassVar,
    Literal,
    NamedTuple,
    Protocol,
    runtime_checkable,
)

if TYPE_CHECKING:
    from vllm.config import ModelConfig
    from vllm.multimodal.media.audio_limits import AudioLimits


class Turn(NamedTuple):
    """What one speaker says in one window."""

    speaker: int
    """Speakers are numbered from 0, in the order in which they first speak."""
    text: str


class LiveFormat(Protocol):
    """The model's token sequence: a header, then for each window its audio, its
    text and a separator."""

    sample_rate: int
    window_samples: int
    hop_samples: int
    """How far apart windows start. A window's text covers this much of it."""
    context_seconds: float
    """How much audio the model was designed to have in its context."""

    window_token_ids: list[int]
    """The placeholder of one window's audio."""
    window_tokens: int
    """The length of that placeholder, once it is expanded."""
    max_text_tokens: int
    stop_token_ids: list[int]
    separator_token_id: int

    text_tokens_per_second: float = 6.5
    """The room that a session's context keeps for text."""
    sound_pattern: str = r"\[[^\]]*\]"
    """Matches what the model writes for a sound that is not speech."""

    def get_header(self, prompt: str, hotwords: str) -> list[int]: ...

    def decode(self, token_ids: list[int]) -> tuple[str, list[int]]:
        """A window's text, and the last tokens if the next window must finish them."""
        ...

    def parse(self, text: str, speaker: int) -> list[Turn]:
        """Split a window's text, which goes on from `speaker`. Joined without
        a separator, a speaker's turns are what they said."""
        ...

    def encode(self, turns: Sequence[Turn], speaker: int | None) -> list[int]:
        """The tokens that the model would write for `turns`, after `speaker`."""
        ...


@runtime_checkable
class SupportsLiveTranscription(Protocol):
    """Gives a model OpenAI's realtime protocol, and files in every format.

    The model also implements `SupportsTranscription`.
    """

    supports_realtime: ClassVar[Literal[True]] = True

    @classmethod
    def get_live_format(cls, model_config: "ModelConfig") -> LiveFormat: ...

    @classmethod
    def get_audio_limits(cls, model_config: "ModelConfig") -> "AudioLimits": ...
