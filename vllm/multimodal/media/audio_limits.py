# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Lets a model that takes long recordings state its own limits on them.

They replace the defaults of the `VLLM_MAX_AUDIO_*` variables. A variable that
the operator has set wins, and nothing here is read from a request.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vllm import envs
from vllm.connections import (
    HTTPResponseSizeExceededError,
    MediaRequestDownloadBudget,
    global_http_connection,
)
from vllm.exceptions import VLLMValidationError
from vllm.utils.mem_constants import MiB_bytes

from .audio import AudioMediaIO
from .audio_stream import (
    AudioReader,
    AudioSource,
    AudioTooLongError,
    load_audio_stream,
    measure_audio,
)

if TYPE_CHECKING:
    from vllm.config import ModelConfig

_BYTES_PER_SAMPLE = 4


@dataclass(frozen=True)
class AudioLimits:
    """What a model's `get_audio_limits(model_config)` class method returns."""

    sample_rate: int
    max_duration_s: float
    """The longest recording that the model takes."""
    duration_setting: str
    """What the operator must raise for a longer one."""
    default_file_mb: int

    @property
    def max_file_bytes(self) -> int:
        name = "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB"
        return int(envs.get_or_default(name, self.default_file_mb) * MiB_bytes)

    def longest(self) -> tuple[float, str]:
        """The tightest limit in seconds, and the setting that it comes from."""
        limits = [(self.max_duration_s, self.duration_setting)]
        for name, per_second in (
            ("VLLM_MAX_AUDIO_DECODE_DURATION_S", 1),
            ("VLLM_MAX_AUDIO_DECODE_BYTES", self.sample_rate * _BYTES_PER_SAMPLE),
        ):
            if value := envs.get_or_default(name, 0):
                limits.append((value / per_second, name))
        return min(limits)

    def check_file_size(self, size: int) -> None:
        if size > self.max_file_bytes:
            raise VLLMValidationError(
                f"The audio file is {size / MiB_bytes:.1f} MiB, and the limit is "
                f"{self.max_file_bytes / MiB_bytes:g} MiB. Compress it, or raise "
                "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB.",
                parameter="audio_filesize_mb",
            )

    async def download(self, url: str) -> bytes:
        try:
            return await global_http_connection.async_get_bytes(
                url,
                allow_redirects=envs.VLLM_MEDIA_URL_ALLOW_REDIRECTS,
                max_bytes=self.max_file_bytes,
                request_budget=MediaRequestDownloadBudget(self.default_file_mb),
            )
        except HTTPResponseSizeExceededError as error:
            self.check_file_size(error.received_bytes)
            raise

    @contextmanager
    def _duration_limit(self) -> Iterator[float]:
        seconds, setting = self.longest()
        try:
            yield seconds
        except AudioTooLongError:
            raise VLLMValidationError(
                f"The audio is longer than the limit of {seconds:g} s. Split it, "
                f"or raise {setting}.",
                parameter="audio",
            ) from None

    def for_windows(self) -> "AudioLimits":
        return replace(self, max_duration_s=24 * 3600)

    def check_duration(self, seconds: float) -> None:
        with self._duration_limit() as limit:
            if round((seconds - limit) * self.sample_rate) > 0:
                raise AudioTooLongError

    def open(self, source: AudioSource, **options: Any) -> AudioReader:
        return AudioReader(source, self.sample_rate, self.check_duration, **options)

    def measure(self, source: AudioSource) -> float:
        """About the duration. Refuses a long recording before it costs memory."""
        with self._duration_limit() as seconds:
            return measure_audio(source, seconds)

    def decode(self, source: AudioSource) -> np.ndarray:
        """The model's samples. Every route gets them here."""
        with self._duration_limit() as seconds:
            rate = self.sample_rate
            return load_audio_stream(source, sr=rate, max_duration_s=seconds)[0]


def connector_kwargs(model_cls: type, model_config: "ModelConfig") -> dict[str, Any]:
    """Nothing for other models, whose connector may not know the argument."""
    stated = getattr(model_cls, "get_audio_limits", None)
    return {"audio_limits": stated(model_config)} if stated else {}


class LimitedAudioMediaIO(AudioMediaIO):
    """Loads the audio of chat messages under a model's own limits."""

    def __init__(self, limits: AudioLimits, /, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.limits = limits

    def get_max_bytes(self) -> int:
        return self.limits.max_file_bytes

    def _validate_encoded_size(self, size: int) -> None:
        self.limits.check_file_size(size)

    def load_base64(self, media_type: str, data: str) -> tuple[np.ndarray, float]:
        self.limits.check_file_size(len(data) * 3 // 4 - data[-2:].count("="))
        return super().load_base64(media_type, data)

    def _load_with_budget(self, source: BytesIO | Path) -> tuple[np.ndarray, float]:
        rate = self.limits.sample_rate
        expected = int(self.limits.measure(source) * rate) * _BYTES_PER_SAMPLE
        if budget := self.decoded_budget:
            budget.charge(expected)
        audio = self.limits.decode(source)
        if budget:
            budget.charge(audio.nbytes - expected)
        return audio, rate
