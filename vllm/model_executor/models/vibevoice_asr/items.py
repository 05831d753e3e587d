# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cuts a long recording into adjacent multimodal items.

The engine encodes an item in one step, and no other request gets a token
meanwhile. The encoders are causal and look back only a few seconds, so an item
that repeats those seconds has the embeddings that the whole recording has there.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from vllm.config import ModelConfig
from vllm.exceptions import VLLMValidationError
from vllm.multimodal.cache import BaseMultiModalProcessorCache
from vllm.transformers_utils.processors.vibevoice_asr import (
    LongestRecording,
    VibeVoiceAsrAudioProcessor,
)
from vllm.utils.math_utils import cdiv

from .tower import get_left_context


class ScaledAudio:
    """Scaled as a whole, and only if one of its items is not in the cache."""

    def __init__(
        self, audio: np.ndarray, processor: VibeVoiceAsrAudioProcessor
    ) -> None:
        self._audio = audio
        self._processor = processor
        self.seconds = len(audio) / processor.sampling_rate

    @cached_property
    def scaled(self) -> np.ndarray:
        return self._processor(self._audio).numpy()


@dataclass(frozen=True)
class AudioSpan:
    """One item of a recording."""

    recording: ScaledAudio
    samples: slice
    context_frames: int
    """The first frames, which the item before has too. They get no tokens."""
    num_tokens: int

    def get_input_values(self) -> torch.Tensor:
        # A view, but with a storage of its own, as IPC may copy a whole storage.
        return torch.from_numpy(self.recording.scaled[self.samples])


@dataclass(frozen=True)
class CutAudio:
    """A recording as items. The processor takes one in place of samples too."""

    items: list[tuple[str, AudioSpan | None]]
    """Each item's hash, and its span unless only the recording's UUID came."""


class RecordingSplitter:
    """Makes items of up to `item_length` seconds, left context included."""

    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        processor = VibeVoiceAsrAudioProcessor.from_model_config(config)
        self._processor = processor
        self._context = max(
            get_left_context(config.hf_config.acoustic_tokenizer_encoder_config),
            get_left_context(config.hf_config.semantic_tokenizer_encoder_config),
        )
        self._stride = processor.item_frames - self._context
        if self._stride <= 0:
            seconds = self._context * processor.hop_length / processor.sampling_rate
            raise ValueError(
                f"item_length must be over the {seconds:.2f} s that the encoders "
                f"look back, not {processor.item_length}."
            )

    def split(
        self,
        audio: np.ndarray | CutAudio | None,
        mm_hash: str,
        cache: BaseMultiModalProcessorCache | None,
    ) -> CutAudio:
        if isinstance(audio, CutAudio):
            return audio
        if audio is None:
            return CutAudio([(h, None) for h in self._find_cached(mm_hash, cache)])
        recording = ScaledAudio(audio, self._processor)
        hop_length = self._processor.hop_length
        frames = self._processor.num_frames(len(audio))
        items: list[tuple[str, AudioSpan | None]] = []
        for i, item in enumerate(self._get_hashes(mm_hash, self._count(len(audio)))):
            start = i * self._stride
            stop = min(frames, start + self._processor.item_frames)
            samples = slice(start * hop_length, stop * hop_length)
            context = self._context if i else 0
            span = AudioSpan(recording, samples, context, stop - start - context)
            items.append((item, span))
        return CutAudio(items)

    def _count(self, num_samples: int) -> int:
        frames = self._processor.num_frames(num_samples)
        return max(1, cdiv(frames - self._context, self._stride))

    def _get_hashes(self, mm_hash: str, count: int) -> list[str]:
        """An item's hash follows the whole recording's, as its gain does."""
        if count == 1:
            return [mm_hash]
        # In front, where no UUID of a client's can spell it.
        layout = f"{count}x{self._processor.item_frames}"
        return [f"item-{index}-of-{layout}:{mm_hash}" for index in range(count)]

    def _find_cached(
        self, mm_hash: str, cache: BaseMultiModalProcessorCache | None
    ) -> list[str]:
        """A UUID does not say how many items there are, so try each count."""
        most = self._count(LongestRecording.of(self._config).samples)
        for count in range(1, most + 1):
            hashes = self._get_hashes(mm_hash, count)
            if cache is not None and all(map(cache.is_cached_item, hashes)):
                return hashes
        raise VLLMValidationError(
            f"Cache miss for the audio {mm_hash}. Send it again with its data.",
            parameter="audio",
        )
