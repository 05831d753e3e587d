# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The options of a transcription, together with the engine's sampling settings."""

import json
from copy import copy
from typing import Any, Self

from pydantic import InstanceOf, ValidationError, field_validator, model_validator

from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams

from ..options import PlainOptions, check_speaker_names, refusal
from ..transcript.result import TranscriptionResult

# Where nobody waits for each word, the answer is read this many tokens at a time.
UNSTREAMED_TOKENS = 16


class TranscriptionOptions(PlainOptions, extra="forbid"):
    """All that is asked of one transcription, whichever way it is asked."""

    sampling_params: InstanceOf[SamplingParams]
    known_speakers: dict[str, bytes] = {}
    """A short audio file for each name."""
    link_speakers: bool = True
    """Off where the answer shows no speakers."""
    time_words: bool = False

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise refusal(error) from None

    @field_validator("prediction", mode="before")
    @classmethod
    def _as_json(cls, given: Any) -> Any:
        if not isinstance(given, TranscriptionResult):
            return given
        names = ("start", "end", "speaker", "text", "channel")
        segments = [{n: getattr(s, n) for n in names} for s in given.segments]
        return json.dumps({"segments": segments}, ensure_ascii=False)

    @field_validator("known_speakers")
    @classmethod
    def _has_names(cls, speakers: dict[str, bytes]) -> dict[str, bytes]:
        check_speaker_names(speakers)
        return speakers

    @model_validator(mode="after")
    def _settle_sampling(self) -> Self:
        """From here on, `max_completion_tokens` is the only limit on the tokens."""
        self.sampling_params = params = copy(self.sampling_params)
        if params.n != 1:
            message = "A transcription gives one transcript, so n must be 1."
            raise VLLMValidationError(message, parameter="n")
        # The class's own default suits a completion, and would cut any transcript.
        if params.max_tokens != SamplingParams().max_tokens:
            self.max_completion_tokens = self.max_completion_tokens or params.max_tokens
        params.max_tokens = None
        if self.logprobs:
            params.logprobs = 0
        return self
