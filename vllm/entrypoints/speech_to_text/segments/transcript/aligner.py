# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Word times with the help of a CTC model, such as wav2vec 2.0.

The letters that the model hears join the evidence from which times are estimated. So
where it hears nothing, the estimate remains.
"""

import copy
import math
import threading
import unicodedata
from collections.abc import Iterator
from itertools import chain

import numpy as np
import regex as re
import torch
from transformers import AutoFeatureExtractor, AutoModelForCTC, AutoTokenizer

from vllm.multimodal.audio import resample_audio_soxr
from vllm.utils.import_utils import PlaceholderModule

from .even_times import on_recording_clock
from .int8 import quantize_wav2vec2
from .letter_sounds import FRAME_S, score_letters
from .segment import Segment, TimedWord
from .word_search import find_words, spoken_parts
from .word_times import estimate_word_times
from .words import split_words

try:
    from scipy import ndimage
except ImportError:
    ndimage = PlaceholderModule("scipy").placeholder_attr("ndimage")

# The model hears up to this much at a time, and some context on both sides.
_CHUNK_S = 6.0
_CONTEXT_S = 0.1
# A CPU gains nothing from a batch.
_ACCELERATOR_BATCH = 16

# The model marks a letter with a spike, this many frames after the letter starts.
_LAG = 2
# A probability under this says nothing about a letter.
_DEAF = 1e-2
# Neighbouring spikes are not independent, so each counts for less than its odds.
_TRUST = 0.7
# A word was heard if its letters' mean probability in its time is over this.
_HEARD = 0.4

_SAID_OTHERWISE = re.compile(r"[\p{N}\p{Sc}%&+=@]")
_LETTERS = re.compile(r"[\p{L}\p{M}]+(?:'[\p{L}\p{M}]+)*")
_ACCENT = re.compile(r"[\u0300-\u036f']")
_OF_ONE_LANGUAGE = re.compile(r"adapter_layer|lm_head")


class CtcAligner:
    """Times words with a CTC model.

    Args:
        model: A name on the Hub, or a folder, for `AutoModelForCTC`.
        device: Where it runs, such as `cuda:1`.

    Raises:
        ValueError: If that is no trained CTC model, or cannot be loaded.

    """

    def __init__(self, model: str, device: torch.device | str = "cpu") -> None:
        try:
            self._model, loading = AutoModelForCTC.from_pretrained(
                model, dtype=torch.float32, output_loading_info=True
            )
            # Transformers would fill these with random numbers.
            missing = {k for k in loading["missing_keys"] if "masked_spec" not in k}
            if missing:
                raise ValueError(f"It has no weights for {min(missing)}.")
            self._features = AutoFeatureExtractor.from_pretrained(model)
            self._tokenizer = AutoTokenizer.from_pretrained(model)
        except (OSError, TypeError, ValueError) as error:
            raise ValueError(
                f"The aligner {model!r} does not load as a CTC speech model, such as "
                f"facebook/wav2vec2-base-960h: {error}"
            ) from error
        self._name = model
        self._device = torch.device(device)
        self._model.to(self._device)
        on_cpu = self._device.type == "cpu"
        self._batch_size = 1 if on_cpu else _ACCELERATOR_BATCH
        # Without these instructions, integers are slower than floats.
        has_vnni = on_cpu and torch.cpu.get_capabilities().get("avx512_vnni")
        if has_vnni and self._model.config.model_type in ("wav2vec2", "hubert"):
            quantize_wav2vec2(self._model.base_model)
        # One call at a time bounds the memory, however many threads align.
        self._lock = threading.Lock()
        self._rate: int = self._features.sampling_rate
        short, long = (self._listen([np.zeros(n * self._rate)])[0] for n in (1, 3))
        self._frame_s = 2 / (len(long) - len(short))
        self._num_tokens = long.shape[1]

    def with_adapter(self, adapter: str) -> "CtcAligner":
        """An aligner for one language of an MMS model, such as `deu`. It shares all
        other weights with this one."""
        tensors = chain(self._model.named_parameters(), self._model.named_buffers())
        shared = {id(t): t for name, t in tensors if not _OF_ONE_LANGUAGE.search(name)}
        other = copy.copy(self)
        other._model = copy.deepcopy(self._model, shared)
        try:
            other._model.load_adapter(adapter)
            other._tokenizer = AutoTokenizer.from_pretrained(self._name)
            other._tokenizer.set_target_lang(adapter)
        except (OSError, ValueError) as error:
            raise ValueError(
                f"The aligner {self._name!r} has no adapter {adapter!r}: {error}"
            ) from error
        other._num_tokens = other._model.config.vocab_size
        return other

    def _listen(self, chunks: list[np.ndarray]) -> torch.Tensor:
        """The probabilities for chunks of one length: [chunks, frames, tokens]."""
        with self._lock, torch.inference_mode():
            inputs = self._features(
                [chunk.astype(np.float32) for chunk in chunks],
                sampling_rate=self._rate,
                return_tensors="pt",
            )
            return self._model(**inputs.to(self._device)).logits.softmax(dim=-1)

    def _hear(
        self, audio: np.ndarray, sample_rate: int, tokens: list[int], frames: int
    ) -> Iterator[np.ndarray]:
        """The probabilities of `tokens`, a batch at a time: [frames, tokens]."""
        seconds = len(audio) / sample_rate
        parts = np.array_split(np.arange(frames), math.ceil(seconds / _CHUNK_S))
        size = round(
            min(seconds, len(parts[0]) * FRAME_S + 2 * _CONTEXT_S) * sample_rate
        )
        for index in range(0, len(parts), self._batch_size):
            chunks, rows = [], []
            for part in parts[index : index + self._batch_size]:
                first = round((part[0] * FRAME_S - _CONTEXT_S) * sample_rate)
                first = min(max(0, first), len(audio) - size)
                chunk = resample_audio_soxr(
                    np.nan_to_num(audio[first : first + size]),
                    orig_sr=sample_rate,
                    target_sr=self._rate,
                )
                # The model's convolutions need more than a few samples.
                chunks.append(np.pad(chunk, (0, max(0, self._rate // 2 - len(chunk)))))
                times = (part + 0.5) * FRAME_S - first / sample_rate
                rows.append((times / self._frame_s).astype(int))
            batch = self._listen(chunks)[..., tokens].cpu().numpy()
            yield np.vstack(
                [p.take(r, axis=0, mode="clip") for p, r in zip(batch, rows)]
            )

    def _spell(self, word: str) -> list[int]:
        """The word's tokens, or none if the model cannot spell it."""
        letters = "".join(_LETTERS.findall(word.replace("’", "'")))
        if not letters or _SAID_OTHERWISE.search(word):
            return []
        # The blank is the tokenizer's padding. Some configs give another id for that.
        unusable = {self._tokenizer.unk_token_id, self._tokenizer.pad_token_id}
        plain = _ACCENT.sub("", unicodedata.normalize("NFKD", letters))
        for form in (unicodedata.normalize("NFC", letters), plain):
            for cased in (form.lower(), form.upper()):
                with self._lock:
                    ids = self._tokenizer.encode(cased, add_special_tokens=False)
                if ids and max(ids) < self._num_tokens and unusable.isdisjoint(ids):
                    return ids
        return []

    def align_in_steps(
        self, segment: Segment, audio: np.ndarray, sample_rate: int
    ) -> Iterator[tuple[TimedWord, ...] | None]:
        """Yields None after each call of the model, and last what `align` returns."""
        words = split_words(segment.text)
        spellings = [self._spell(word) for word in spoken_parts(words)]
        tokens = sorted(set(chain(*spellings)))
        if not tokens or not (scores := score_letters(audio, sample_rate)).size:
            yield estimate_word_times(segment, audio, sample_rate)
            return
        batches = []
        for batch in self._hear(audio, sample_rate, tokens, scores.shape[1]):
            batches.append(batch)
            yield None
        heard = np.pad(np.vstack(batches).T, ((0, 0), (0, _LAG + 1)))[:, _LAG:]
        rows = [np.searchsorted(tokens, spelling) for spelling in spellings]
        odds = (1 + heard / _DEAF) ** _TRUST
        # Against an average letter, or all would be drawn to where the model hears.
        odds /= ndimage.uniform_filter1d(odds[np.hstack(rows)].mean(axis=0), 25)
        frames = find_words(words, scores, odds, [own.tolist() for own in rows])
        times = on_recording_clock(FRAME_S * frames, segment)
        yield tuple(
            TimedWord(
                word, start, end, not _was_heard(heard[own, max(0, a - 1) : b + 1])
            )
            for word, (start, end), own, (a, b) in zip(words, times, rows, frames)
        )

    def align(
        self, segment: Segment, audio: np.ndarray, sample_rate: int
    ) -> tuple[TimedWord, ...]:
        """Like `estimate_word_times`. It blocks, and any thread may call it.

        Words that the model cannot spell or does not hear are marked as estimated.
        """
        *_, words = self.align_in_steps(segment, audio, sample_rate)
        return words or ()


def _was_heard(letters: np.ndarray) -> bool:
    """From the probabilities of a word's letters in its time: [letters, frames]."""
    return bool(letters.size and letters.max(axis=1).mean() > _HEARD)
