# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The baseline for our aligner: plain forced alignment, which is WhisperX's method."""

import numpy as np
import torch
import torchaudio
from transformers import AutoModelForCTC, AutoProcessor

from vllm.entrypoints.speech_to_text.segments.transcript.segment import (
    Segment,
    TimedWord,
)
from vllm.entrypoints.speech_to_text.segments.transcript.word_search import spoken_parts
from vllm.entrypoints.speech_to_text.segments.transcript.words import split_words
from vllm.multimodal.audio import resample_audio_soxr


class ForcedAlignment:
    """The model hears a whole segment in float32, and the likeliest path through the
    text's letters gives the times. Tags such as `[Music]` are left out of the path."""

    def __init__(self, model: str, device: str) -> None:
        self._model = AutoModelForCTC.from_pretrained(model).to(device)
        self._processor = AutoProcessor.from_pretrained(model)

    def __call__(
        self, segment: Segment, audio: np.ndarray, rate: int
    ) -> tuple[TimedWord, ...]:
        tokenizer = self._processor.tokenizer
        own_rate = self._processor.feature_extractor.sampling_rate
        samples = resample_audio_soxr(audio, orig_sr=rate, target_sr=own_rate)
        inputs = self._processor(
            audio=samples, sampling_rate=own_rate, return_tensors="pt"
        )
        with torch.inference_mode():
            logits = self._model(**inputs.to(self._model.device)).logits.cpu()

        ids = {token.lower(): id for token, id in tokenizer.get_vocab().items()}
        words = split_words(segment.text)
        spellings = [
            [ids[char] for char in word.lower() if char in ids]
            + [tokenizer.word_delimiter_token_id]
            for word in spoken_parts(words)
        ]
        blank = tokenizer.pad_token_id
        (path,), (scores,) = torchaudio.functional.forced_align(
            logits.log_softmax(dim=-1), torch.tensor([sum(spellings, [])]), blank=blank
        )
        spans = iter(torchaudio.functional.merge_tokens(path, scores, blank))
        frame_s = len(audio) / rate / len(path)
        timed = []
        for word, spelling in zip(words, spellings):
            own = [next(spans) for _ in spelling]
            start, end = (segment.start + frame_s * own[i].start for i in (0, -1))
            timed.append(TimedWord(word, start, end, estimated=False))
        return tuple(timed)
