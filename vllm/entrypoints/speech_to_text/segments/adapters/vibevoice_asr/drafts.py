# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The prompts of the windows that draft a pass of VibeVoice-ASR."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import cast

from vllm.config import ModelConfig
from vllm.inputs import TokensPrompt
from vllm.model_executor.models.vibevoice_asr.items import (
    AudioSpan,
    CutAudio,
    RecordingSplitter,
    ScaledAudio,
)
from vllm.model_executor.models.vibevoice_asr.processing import (
    FRAME_TOKEN,
    fill_duration,
)
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.utils import random_uuid

from ...passes.drafts import WindowPrompt


class PromptCutter(RecordingSplitter):
    """Makes items that end where windows end. Wherever an item is cut, it has the
    embeddings of the whole recording, so a window and the whole can both use it."""

    def __init__(self, prompt: TokensPrompt, config: ModelConfig) -> None:
        super().__init__(config)
        self._prompt = prompt
        audio, _ = cast(dict, prompt["multi_modal_data"])["audio"]
        self._recording = ScaledAudio(audio, self._processor)
        self._frames = self._processor.num_frames(len(audio))
        self._frame_s = self._processor.hop_length / self._processor.sampling_rate
        self._id = random_uuid()

    def _get_items(self, first: int, last: int) -> list[tuple[str, AudioSpan | None]]:
        hop_length = self._processor.hop_length
        items: list[tuple[str, AudioSpan | None]] = []
        for start, stop in pairwise([*range(first, last, self._stride), last]):
            context = min(start, self._context)
            samples = slice((start - context) * hop_length, stop * hop_length)
            span = AudioSpan(self._recording, samples, context, stop - start)
            items.append((f"{self._id}:{start}-{stop}", span))
        return items

    def _get_prompt(self, audio: CutAudio, seconds: float) -> TokensPrompt:
        # The processor would fill in the duration of the whole recording.
        tokenizer = cached_tokenizer_from_config(self._config)
        ids = self._prompt["prompt_token_ids"]
        after = ids.index(tokenizer.convert_tokens_to_ids(FRAME_TOKEN)) + 1
        sentence = fill_duration(tokenizer, ids[after:], seconds)
        return TokensPrompt(
            prompt_token_ids=ids[:after] + sentence,
            multi_modal_data={"audio": [audio]},
            # With a UUID, nothing tries to hash the audio.
            multi_modal_uuids={"audio": [random_uuid()]},
        )

    def cut(self, cuts: Sequence[float]) -> tuple[TokensPrompt, list[WindowPrompt]]:
        seconds = self._recording.seconds
        frames = sorted({0, *(round(t / self._frame_s) for t in cuts), self._frames})
        windows, parts = [], []
        for first, last in pairwise(frames):
            start, end = first * self._frame_s, min(last * self._frame_s, seconds)
            parts.append(items := self._get_items(first, last))
            prompt = self._get_prompt(CutAudio(items), end - start)
            windows.append(WindowPrompt(start, end, prompt))
        return self._get_prompt(CutAudio(list(chain(*parts))), seconds), windows
