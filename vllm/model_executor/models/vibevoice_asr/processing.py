# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turns a prompt and its recordings into VibeVoice-ASR's tokens and waveforms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from typing import Any, cast

import numpy as np
import torch
from transformers import BatchFeature

from vllm.config import ModelConfig
from vllm.config.multimodal import MultiModalDummyOptions
from vllm.exceptions import VLLMValidationError
from vllm.inputs import MultiModalDataDict, MultiModalInput
from vllm.multimodal.audio import AudioSpec, normalize_audio
from vllm.multimodal.inputs import (
    AudioItem,
    MultiModalFieldConfig,
    MultiModalKwargsItems,
)
from vllm.multimodal.mono import mix_to_mono
from vllm.multimodal.parse import (
    AudioProcessorItems,
    ModalityDataItems,
    MultiModalDataItems,
    MultiModalDataParser,
)
from vllm.multimodal.processing import (
    BaseDummyInputsBuilder,
    BaseMultiModalProcessor,
    BaseProcessingInfo,
    ProcessorInputs,
    PromptReplacement,
    PromptUpdate,
    PromptUpdateDetails,
    TimingContext,
)
from vllm.multimodal.processing.processor import (
    MultiModalPromptUpdates,
    PlaceholderFeaturesInfo,
)
from vllm.tokenizers import TokenizerLike
from vllm.transformers_utils.processors.vibevoice_asr import (
    LongestRecording,
    VibeVoiceAsrAudioProcessor,
)
from vllm.utils.collection_utils import is_list_of

from .items import AudioSpan, CutAudio, RecordingSplitter

FRAME_TOKEN = "<|box_start|>"
_END_TOKEN = "<|object_ref_end|>"
AUDIO_PLACEHOLDER = f"<|object_ref_start|>{FRAME_TOKEN}{_END_TOKEN}"

_DURATION = "<|AUDIO_DURATION|>"
_OUR_SENTENCE = f"{_END_TOKEN}\nThis is a {_DURATION} seconds audio"


def fill_duration(
    tokenizer: TokenizerLike, ids: list[int], seconds: float
) -> list[int]:
    """Complete our sentence, if that is what `ids`, after a frame token, are.

    This works on text, as the slot is no token and merges with its neighbours.
    """
    special = set(tokenizer.all_special_ids)
    sentence = [*ids[:1], *takewhile(lambda i: i not in special, ids[1:])]
    text = tokenizer.decode(sentence, skip_special_tokens=False)
    if not text.startswith(_OUR_SENTENCE):
        return ids
    text = text.replace(_DURATION, f"{seconds:.2f}", 1)
    return tokenizer.encode(text, add_special_tokens=False) + ids[len(sentence) :]


class VibeVoiceAsrDataParser(MultiModalDataParser):
    """Downmixes, and refuses a recording that is too long, before resampling."""

    def __init__(self, model_config: ModelConfig, sampling_rate: int) -> None:
        # The default resampler lets what is just above 12 kHz alias through.
        super().__init__(target_sr=sampling_rate, audio_resample_method="soxr")
        self._model_config = model_config
        self._sampling_rate = sampling_rate

    def _get_audio_with_sr(self, audio: AudioItem) -> tuple[np.ndarray, float | None]:
        samples, rate = super()._get_audio_with_sr(audio)
        samples = np.asarray(samples)
        if not samples.size:
            raise VLLMValidationError("The audio has no samples.", parameter="audio")
        longest = LongestRecording.of(self._model_config)
        seconds = max(samples.shape) / (rate or self._sampling_rate)
        if round(seconds * self._sampling_rate) > longest.samples:
            raise VLLMValidationError(
                f"The audio is longer than the limit of {longest.seconds:g} s. The "
                f"limit is set by {longest.setting}.",
                parameter="audio",
            )
        if samples.dtype.kind == "u":  # Silence is the middle of the range.
            samples = samples - np.float32(np.iinfo(samples.dtype).max // 2 + 1)
        samples = samples.astype(np.float32, copy=False)
        if samples.ndim == 2:
            samples = mix_to_mono(min(samples, samples.T, key=len))
        return np.asarray(normalize_audio(samples, AudioSpec(target_channels=1))), rate

    def _parse_audio_data(self, data: Any) -> ModalityDataItems[Any, Any] | None:
        # Items that miss the processor cache come here a second time.
        if is_list_of(data, (AudioSpan, CutAudio)):
            return AudioProcessorItems(cast(list, data))
        return super()._parse_audio_data(data)


class VibeVoiceAsrProcessingInfo(BaseProcessingInfo):
    def get_audio_processor(self) -> VibeVoiceAsrAudioProcessor:
        return VibeVoiceAsrAudioProcessor.from_model_config(self.ctx.model_config)

    def get_data_parser(self) -> MultiModalDataParser:
        rate = self.get_audio_processor().sampling_rate
        return VibeVoiceAsrDataParser(self.ctx.model_config, rate)

    def get_supported_mm_limits(self) -> Mapping[str, int | None]:
        return {"audio": None}

    def get_max_audio_samples(self, seq_len: int) -> int:
        config = self.ctx.model_config
        return LongestRecording.of(config, min(seq_len, config.max_model_len)).samples

    def get_max_item_samples(self, seq_len: int) -> int:
        processor = self.get_audio_processor()
        item = processor.item_frames * processor.hop_length
        return min(item, self.get_max_audio_samples(seq_len))

    def get_mm_max_tokens_per_item(
        self, seq_len: int, mm_counts: Mapping[str, int]
    ) -> Mapping[str, int]:
        samples = self.get_max_item_samples(seq_len)
        return {"audio": self.get_audio_processor().num_frames(samples)}

    def get_frame_token_id(self) -> int:
        ids = self.get_tokenizer().encode(AUDIO_PLACEHOLDER, add_special_tokens=False)
        if len(ids) != 3:
            raise ValueError(
                f"The tokenizer lacks the audio markers {AUDIO_PLACEHOLDER}. Set "
                "--tokenizer to one that has them, such as Qwen/Qwen2.5-7B."
            )
        return ids[1]


class VibeVoiceAsrDummyInputsBuilder(
    BaseDummyInputsBuilder[VibeVoiceAsrProcessingInfo]
):
    def get_dummy_text(self, mm_counts: Mapping[str, int]) -> str:
        return AUDIO_PLACEHOLDER * mm_counts.get("audio", 0)

    def get_dummy_mm_data(
        self,
        seq_len: int,
        mm_counts: Mapping[str, int],
        mm_options: MultiModalDummyOptions,
    ) -> MultiModalDataDict:
        audios = self._get_dummy_audios(
            length=self.info.get_max_item_samples(seq_len),
            num_audios=mm_counts.get("audio", 0),
            overrides=mm_options.get("audio"),
        )
        return {"audio": audios}


@dataclass(slots=True)
class _Frames(PromptUpdateDetails):
    """An item's replacement, which is cached with its whole recording's duration."""

    seconds: float = 0.0


class VibeVoiceAsrMultiModalProcessor(
    BaseMultiModalProcessor[VibeVoiceAsrProcessingInfo]
):
    def __init__(
        self,
        info: VibeVoiceAsrProcessingInfo,
        dummy_inputs: BaseDummyInputsBuilder[VibeVoiceAsrProcessingInfo],
    ) -> None:
        super().__init__(info, dummy_inputs)
        self._splitter = RecordingSplitter(info.ctx.model_config)

    def apply(
        self, inputs: ProcessorInputs, timing_ctx: TimingContext
    ) -> MultiModalInput:
        """Go on as if the prompt had each recording's items, with a marker each."""
        recordings = inputs.mm_data_items.get("audio", AudioProcessorItems([]))
        if not isinstance(recordings, AudioProcessorItems):
            raise VLLMValidationError(
                "VibeVoice-ASR takes audio, not embeddings.", parameter="audio"
            )
        frame = self.info.get_frame_token_id()
        if (marks := inputs.prompt.count(frame)) != len(recordings):
            raise VLLMValidationError(
                f"The prompt has the audio marker {FRAME_TOKEN} {marks} times, for "
                f"{len(recordings)} recordings. Each takes one {AUDIO_PLACEHOLDER}.",
                parameter="audio",
            )
        if not recordings:
            return super().apply(inputs, timing_ctx)

        with timing_ctx.record("get_mm_hashes"):
            hashes = inputs.mm_hashes_override or self._get_mm_hashes(inputs)
        audios = cast(list[np.ndarray | None], recordings.get_all())
        splits = [
            self._splitter.split(audio, mm_hash, inputs.cache).items
            for audio, mm_hash in zip(audios, hashes["audio"])
        ]
        counts = map(len, splits)
        prompt: list[int] = []
        for token in inputs.prompt:
            prompt += [token] * (next(counts) if token == frame else 1)
        item_hashes, spans = zip(*chain.from_iterable(splits))
        inputs = replace(
            inputs,
            prompt=prompt,
            mm_data_items=MultiModalDataItems(audio=AudioProcessorItems(spans)),
            mm_hashes_override={"audio": list(item_hashes)},
        )
        return super().apply(inputs, timing_ctx)

    def _call_hf_processor(
        self, hf_data: Mapping[str, object], hf_kwargs: Mapping[str, object]
    ) -> BatchFeature:
        # Not through the context, which would cast the samples to the model's dtype.
        spans = cast(Sequence[AudioSpan], hf_data["audio"])
        return BatchFeature(
            {
                "input_values": [span.get_input_values() for span in spans],
                "context_frames": torch.tensor([span.context_frames for span in spans]),
            }
        )

    def _get_mm_fields_config(
        self, hf_inputs: BatchFeature, hf_processor_mm_kwargs: Mapping[str, object]
    ) -> Mapping[str, MultiModalFieldConfig]:
        return {
            "input_values": MultiModalFieldConfig.batched("audio"),
            "context_frames": MultiModalFieldConfig.batched("audio", keep_on_cpu=True),
        }

    def _get_prompt_updates(
        self,
        mm_items: MultiModalDataItems,
        hf_processor_mm_kwargs: Mapping[str, object],
        out_mm_kwargs: MultiModalKwargsItems,
    ) -> Sequence[PromptUpdate]:
        frame = [self.info.get_frame_token_id()]

        def replacement(item_idx: int) -> _Frames:
            span: AudioSpan = mm_items["audio"][item_idx]
            return _Frames(frame * span.num_tokens, seconds=span.recording.seconds)

        return [PromptReplacement("audio", frame, replacement)]

    def _apply_prompt_updates(
        self, token_ids: list[int], mm_prompt_updates: MultiModalPromptUpdates
    ) -> tuple[list[int], Mapping[str, list[PlaceholderFeaturesInfo]]]:
        frame, tokenizer = self.info.get_frame_token_id(), self.info.get_tokenizer()
        items = mm_prompt_updates.get("audio", [])
        marks = [i for i, token in enumerate(token_ids) if token == frame]
        filled = list(token_ids)
        ends = [*marks[1:], len(token_ids)]
        for mark, end, (update,) in reversed(list(zip(marks, ends, items))):
            assert isinstance(update.content, _Frames)
            filled[mark + 1 : end] = fill_duration(
                tokenizer, token_ids[mark + 1 : end], update.content.seconds
            )
        return super()._apply_prompt_updates(filled, mm_prompt_updates)
