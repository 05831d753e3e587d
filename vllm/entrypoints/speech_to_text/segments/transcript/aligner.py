# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Word times by forced alignment with a CTC model, such as wav2vec 2.0."""

import threading
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import regex as re
import torch
from transformers import AutoFeatureExtractor, AutoModelForCTC, AutoTokenizer

from vllm.model_executor.models.interfaces_segments import Segment, TimedWord
from vllm.multimodal.audio import resample_audio_soxr
from vllm.utils.import_utils import PlaceholderModule

from .word_times import (
    estimate_word_times,
    find_sounds,
    on_recording_clock,
    spread_words,
)
from .words import split_words

try:
    import torchaudio
except ImportError:
    torchaudio = PlaceholderModule("torchaudio")  # type: ignore[assignment]

# The model hears this much at a time, and some context on both sides.
_CHUNK_S = 15.0
_CONTEXT_S = 1.0
# One alignment covers at most this much sound and text. Its last part is
# aligned again with what follows.
_WINDOW_S = 60.0
_REALIGNED_S = 10.0
_WINDOW_TOKENS = 2000

# Log-probabilities: of any frame as part of a word that the model cannot spell, of
# a token as said before or after the window, and the least at which one was heard.
_WILDCARD = -0.3
_SAID_BEFORE = -7.0
_SAID_AFTER = -4.5
_HEARD = -4.0
_IN_PAUSE = -3.0
"""Added to letters deep in a pause: in perfect silence a model finds all likely."""

# A CTC model marks a letter with a brief spike, so a word is longer than its spikes.
_LEAD_S = 0.06
_TAIL_S = 0.06
_REACH_S = 0.25
"""How far from its spikes a word may start or end at a pause."""

_SAID_OTHERWISE = re.compile(r"[\p{N}\p{Sc}%&+=@]")
_LETTERS = re.compile(r"[\p{L}\p{M}]+(?:'[\p{L}\p{M}]+)*")
_ACCENT = re.compile(r"[\u0300-\u036f']")


class CtcAligner:
    """Times words with a CTC model on the CPU.

    Args:
        model: A name on the Hub, or a folder, for `AutoModelForCTC`.

    Raises:
        ValueError: If that is no trained CTC model, or cannot be loaded.

    """

    def __init__(self, model: str) -> None:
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
        # One call at a time bounds the memory, however many threads align.
        self._lock = threading.Lock()
        self._rate: int = self._features.sampling_rate
        self._blank: int = self._model.config.pad_token_id
        delimiter = getattr(self._tokenizer, "word_delimiter_token", "")
        index = self._tokenizer.get_vocab().get(delimiter, self._blank)
        self._delimiter = [] if index == self._blank else [index]

        short, long = (self._listen(np.zeros(n * self._rate)) for n in (1, 3))
        self._frame_s = 2 / (len(long) - len(short))
        self._wildcard = long.shape[1] - 1

    def _listen(self, audio: np.ndarray) -> torch.Tensor:
        """Log-probabilities, with the wildcard's last: [frames, tokens + 1]."""
        with self._lock, torch.inference_mode():
            inputs = self._features(
                audio.astype(np.float32), sampling_rate=self._rate, return_tensors="pt"
            )
            scores = self._model(**inputs).logits[0].log_softmax(dim=-1)
            return torch.nn.functional.pad(scores, (0, 1), value=_WILDCARD)

    def _chunks(
        self, audio: np.ndarray, sample_rate: int, sounds: np.ndarray
    ) -> Iterator[torch.Tensor]:
        """The log-probabilities of all frames, a few seconds at a time."""
        hop = self._frame_s * sample_rate
        total = int(len(audio) / hop)
        size, context = (round(s / self._frame_s) for s in (_CHUNK_S, _CONTEXT_S))
        in_pause = torch.ones(total, 1, dtype=torch.bool)
        for on, off in (sounds + (-_REACH_S, _REACH_S)).clip(0) / self._frame_s:
            in_pause[int(on) : int(off)] = False
        for first in range(0, total, size):
            start = max(0, first - context)
            chunk = audio[round(start * hop) : round((first + size + context) * hop)]
            chunk = resample_audio_soxr(
                np.nan_to_num(chunk), orig_sr=sample_rate, target_sr=self._rate
            )
            # The model's convolutions need more than a few samples.
            chunk = np.pad(chunk, (0, max(0, self._rate // 2 - len(chunk))))
            scores = self._listen(chunk)[first - start :][: min(size, total - first)]
            quiet = in_pause[first : first + len(scores)]
            scores = scores + _IN_PAUSE * quiet
            scores[quiet[:, 0], self._blank] = 0
            yield scores

    def _spell(self, word: str) -> list[int]:
        """The word's tokens, or the wildcard if the model cannot spell it."""
        letters = "".join(_LETTERS.findall(word.replace("’", "'")))
        if letters and not _SAID_OTHERWISE.search(word):
            plain = _ACCENT.sub("", unicodedata.normalize("NFKD", letters))
            for form in (unicodedata.normalize("NFC", letters), plain):
                for cased in (form.lower(), form.upper()):
                    with self._lock:
                        ids = self._tokenizer.encode(cased, add_special_tokens=False)
                    unusable = {self._tokenizer.unk_token_id, self._blank}
                    if ids and max(ids) < self._wildcard and unusable.isdisjoint(ids):
                        return ids
        return [self._wildcard]

    def _align_window(
        self, scores: torch.Tensor, spellings: Sequence[list[int]]
    ) -> Iterator[tuple[int, int, bool]]:
        """Each word's first frame, its end, and whether it was heard there.

        Made-up frames on both sides take the words that the window does not hold.
        """
        tokens = np.array([t for word in spellings for t in word + self._delimiter])
        # Only the columns in use are kept: an alphabet may have thousands.
        columns, targets = np.unique(tokens, return_inverse=True)
        margin = len(tokens) + int((tokens[1:] == tokens[:-1]).sum())
        before, after = (
            torch.tensor([0.0] + [score] * len(columns)).expand(margin, -1)
            for score in (_SAID_BEFORE, _SAID_AFTER)
        )
        padded = torch.cat([before, scores[:, [self._blank, *columns]], after])
        (path,), (path_scores,) = torchaudio.functional.forced_align(
            padded[None], torch.from_numpy(targets + 1)[None], blank=0
        )
        labels = path.numpy()
        edges = np.flatnonzero(np.diff(labels, prepend=0, append=0))
        is_token = labels[edges[:-1]] != 0
        starts, ends = edges[:-1][is_token], edges[1:][is_token]
        best = np.maximum.reduceat(path_scores.numpy(), edges[:-1])[is_token]
        at = 0
        for word in spellings:
            start, end = starts[at] - margin, ends[at + len(word) - 1] - margin
            # The made-up frames score too low to count as hearing.
            heard = best[at : at + len(word)].max() > _HEARD
            yield start, end, heard and word != [self._wildcard]
            at += len(word) + len(self._delimiter)

    def _find_spikes(
        self, spellings: Sequence[list[int]], chunks: Iterator[torch.Tensor]
    ) -> np.ndarray:
        """When each word's letters start and end, or NaN: [words, 2]."""
        spikes = np.full((len(spellings), 2), np.nan)
        counts = np.cumsum([0, *(len(w) + len(self._delimiter) for w in spellings)])
        spelled = [i for i, word in enumerate(spellings) if word != [self._wildcard]]
        scores = torch.empty(0, self._wildcard + 1)
        word, frame, more = 0, 0, True
        while more and spelled and word <= spelled[-1]:
            while more and len(scores) * self._frame_s < _WINDOW_S:
                if more := (chunk := next(chunks, None)) is not None:
                    scores = torch.cat([scores, chunk])
            stop = max(word + 1, counts.searchsorted(counts[word] + _WINDOW_TOKENS))
            settled = len(scores) - round(_REALIGNED_S / self._frame_s)
            # The next window starts after the last word that was heard, or halfway.
            used = settled // 2
            found = self._align_window(scores, spellings[word:stop])
            for i, (start, end, heard) in enumerate(found, word):
                if more and end > settled:
                    break
                if heard:
                    spikes[i] = frame + np.clip((start, end), 0, len(scores))
                    word, used = i + 1, max(used, end)
                elif i == word and spellings[i] == [self._wildcard]:
                    word += 1
            scores, frame = scores[used:], frame + used
        return spikes * self._frame_s

    def align(
        self, segment: Segment, audio: np.ndarray, sample_rate: int
    ) -> tuple[TimedWord, ...]:
        """Like `estimate_word_times`. It blocks, and any thread may call it.

        Words that the model cannot spell or does not hear are estimated between
        their aligned neighbours.
        """
        words = split_words(segment.text)
        sounds = find_sounds(audio, sample_rate, segment.text)
        if not words or not len(sounds):
            return estimate_word_times(segment, audio, sample_rate)
        chunks = self._chunks(audio, sample_rate, sounds)
        spikes = self._find_spikes(list(map(self._spell, words)), chunks)
        estimated = np.isnan(spikes[:, 0])
        times = _widen(spikes, sounds)
        first = 0
        for is_estimated, run in groupby(estimated):
            last = first + len(list(run))
            if is_estimated:
                start = times[first - 1, 1] if first else 0
                end = (
                    times[last, 0] if last < len(words) else segment.end - segment.start
                )
                times[first:last] = spread_words(words[first:last], sounds, start, end)
            first = last
        return tuple(
            TimedWord(word, start, end, bool(flag))
            for word, (start, end), flag in zip(
                words, on_recording_clock(times, segment), estimated
            )
        )


def _widen(spikes: np.ndarray, sounds: np.ndarray) -> np.ndarray:
    """Extend each word from its spikes to a pause nearby, or else to its neighbour."""
    firsts, lasts = spikes.T
    onsets, offsets = np.r_[-np.inf, sounds[:, 0]], np.r_[sounds[:, 1], np.inf]
    # NaN stands for a neighbour without spikes. `fmax` and `fmin` pass over it.
    earliest = np.r_[np.nan, lasts[:-1]]
    onset = onsets[onsets.searchsorted(firsts + _LEAD_S) - 1]
    at_pause = onset >= np.fmax(firsts - _REACH_S, earliest)
    starts = np.where(
        at_pause, onset, np.maximum(firsts - _LEAD_S, np.fmax(earliest, 0))
    )

    latest = np.r_[starts[1:], np.nan]
    offset = offsets[offsets[:-1].searchsorted(lasts - _TAIL_S)]
    ends = np.fmin(offset, latest)
    ends = np.where(ends <= lasts + _REACH_S, ends, np.fmin(lasts + _TAIL_S, latest))
    return np.stack([starts, np.maximum(starts, ends)], axis=1)
