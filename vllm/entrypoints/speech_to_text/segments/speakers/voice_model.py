# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Runs a speaker-embedding model, which turns a piece of speech into a vector."""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from vllm.multimodal.audio import resample_audio_soxr
from vllm.utils.import_utils import PlaceholderModule

from ..audio.windows import Window, rms

try:
    import sherpa_onnx
except ImportError:
    sherpa_onnx = PlaceholderModule("sherpa_onnx")

_RATE = 16_000
_LOUDNESS = 0.05
# The model's statistics need several frames, so a shorter piece is repeated.
_FEWEST_SAMPLES = _RATE // 4
_MOST_THREADS = 8


class VoiceModel:
    """An ONNX file in one of the layouts that sherpa-onnx knows."""

    def __init__(self, path: Path) -> None:
        config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(str(path), num_threads=1)
        self._extractor = sherpa_onnx.SpeakerEmbeddingExtractor(config)
        # With threads of its own, it never keeps a file from being decoded.
        threads = min(_MOST_THREADS, os.cpu_count() or 1)
        self._threads = ThreadPoolExecutor(threads, "stt-voices")

    def shutdown(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def embed(self, pieces: Sequence[Window]) -> np.ndarray:
        """`[pieces, size]`: vectors of length 1, which point alike for one voice."""
        run = asyncio.get_running_loop().run_in_executor
        work = (run(self._threads, self._embed, piece) for piece in pieces)
        return np.reshape(await asyncio.gather(*work), (-1, self._extractor.dim))

    def _embed(self, piece: Window) -> np.ndarray:
        audio = resample_audio_soxr(
            piece.audio, orig_sr=piece.sample_rate, target_sr=_RATE
        )
        audio = np.resize(audio, max(len(audio), _FEWEST_SAMPLES))
        stream = self._extractor.create_stream()
        stream.accept_waveform(_RATE, audio * (_LOUDNESS / (rms(audio) + 1e-9)))
        stream.input_finished()
        return unit(np.nan_to_num(self._extractor.compute(stream)))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
