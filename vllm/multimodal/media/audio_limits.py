# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Lets a model that takes long recordings state its own limits on them.

They replace the defaults of the `VLLM_MAX_AUDIO_*` variables. A variable that
the operator has set wins, and nothing here is read from a request.
"""

import threading
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vllm import envs
from vllm.exceptions import VLLMValidationError
from vllm.logger import init_logger
from vllm.utils.mem_constants import MiB_bytes

from .audio import AudioMediaIO
from .audio_stream import AudioReader, AudioSource, AudioWorkers, read_mono

if TYPE_CHECKING:
    from vllm.config import ModelConfig

logger = init_logger(__name__)

MAX_WINDOWED_DURATION_S = 24 * 3600

_BYTES_PER_SAMPLE = 4


@dataclass(frozen=True)
class OperatorLimits:
    """The `VLLM_MAX_AUDIO_*` variables that are set. Zero is no limit."""

    file_mb: float | None = None
    duration_s: float = 0
    decoded_bytes: int = 0

    @classmethod
    def from_env(cls) -> "OperatorLimits":
        is_set = envs.is_set("VLLM_MAX_AUDIO_CLIP_FILESIZE_MB")
        return cls(
            envs.VLLM_MAX_AUDIO_CLIP_FILESIZE_MB if is_set else None,
            envs.get_or_default("VLLM_MAX_AUDIO_DECODE_DURATION_S", 0),
            envs.get_or_default("VLLM_MAX_AUDIO_DECODE_BYTES", 0),
        )


@dataclass(frozen=True)
class AudioLimits:
    """What `get_audio_limits` of a model's config hook returns."""

    sample_rate: int
    max_duration_s: float
    """The longest recording that the model takes in one pass."""
    duration_setting: str
    """What the operator must raise for a longer one."""
    default_file_mb: int
    operator: OperatorLimits | None = None
    """None leaves the variables to be read when they are needed."""
    windowed: bool = False
    """Whether these are the limits of `for_windows`."""

    @property
    def max_samples(self) -> int:
        return round(self.max_duration_s * self.sample_rate)

    @property
    def max_file_bytes(self) -> int:
        file_mb = (self.operator or OperatorLimits.from_env()).file_mb
        return int((self.default_file_mb if file_mb is None else file_mb) * MiB_bytes)

    def for_windows(self) -> "AudioLimits":
        """The limits on a recording that may be cut into several passes."""
        return replace(
            self,
            max_duration_s=MAX_WINDOWED_DURATION_S,
            duration_setting="vLLM itself",
            windowed=True,
        )

    def longest(self) -> tuple[float, str]:
        """The tightest limit in seconds, and the setting that it comes from."""
        operator = self.operator or OperatorLimits.from_env()
        bytes_per_second = self.sample_rate * _BYTES_PER_SAMPLE
        limits = [
            (self.max_duration_s, self.duration_setting),
            (operator.duration_s, "VLLM_MAX_AUDIO_DECODE_DURATION_S"),
            (operator.decoded_bytes / bytes_per_second, "VLLM_MAX_AUDIO_DECODE_BYTES"),
        ]
        return min(limit for limit in limits if limit[0] > 0)

    def check_duration(self, seconds: float) -> None:
        self._check_duration(seconds, *self.longest())

    def _check_duration(self, seconds: float, limit: float, setting: str) -> None:
        if round((seconds - limit) * self.sample_rate) <= 0:
            return
        advice = "Split it."
        if not self.windowed and seconds <= self.for_windows().longest()[0]:
            advice = "/v1/audio/transcriptions takes longer recordings."
        raise VLLMValidationError(
            f"The audio is longer than the limit of {limit:g} s. The limit is set by "
            f"{setting}. {advice}",
            parameter="audio",
        )

    def check_file_size(self, size: int) -> None:
        if size > (limit := self.max_file_bytes):
            raise VLLMValidationError(
                f"The audio file is {size / MiB_bytes:.1f} MiB, and the limit is "
                f"{limit / MiB_bytes:g} MiB. Compress it, or raise "
                "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB.",
                parameter="audio_filesize_mb",
            )

    def open(
        self,
        source: AudioSource,
        *,
        filename: str | None = None,
        track: int | None = None,
        multichannel: bool = False,
        cancelled: threading.Event | None = None,
        workers: AudioWorkers | None = None,
    ) -> AudioReader:
        """A reader of the model's samples. Every route gets them from one.

        Args:
            source: The file. It is not read until the reader is used.
            filename: Its extension names the format of a file with no header.
            track: Counts audio tracks from 0. None is the one that a player picks.
            multichannel: Whether each channel gets a row of its own.
            cancelled: Once set, the reader raises `AudioReadCancelledError`.
            workers: The processes that decode a large file.

        """
        limit, setting = self.longest()
        return AudioReader(
            source,
            self.sample_rate,
            lambda seconds: self._check_duration(seconds, limit, setting),
            filename,
            track,
            multichannel,
            cancelled,
            workers,
        )

    def decode(self, source: AudioSource) -> np.ndarray:
        """The whole recording in mono."""
        return read_mono(self.open(source))


def connector_kwargs(model_config: "ModelConfig") -> dict[str, Any]:
    """Nothing for other models, whose connector may not know the argument."""
    from vllm.model_executor.models.config import MODELS_CONFIG_MAP

    hook = MODELS_CONFIG_MAP.get(model_config.architecture)
    limits = hook.get_audio_limits(model_config) if hook else None
    return {"audio_limits": limits} if limits else {}


def get_data_file_name(media_type: str) -> str:
    """A name for a data URL's content, such as `audio.flac` for `audio/x-flac`."""
    return "audio." + media_type.lower().partition("/")[2].removeprefix("x-")


class LimitedAudioMediaIO(AudioMediaIO):
    """Loads one recording of a chat message under a model's own limits."""

    def __init__(
        self,
        limits: AudioLimits,
        filename: str | None = None,
        cancelled: threading.Event | None = None,
        /,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.limits = limits
        self._filename = filename
        self._cancelled = cancelled

    def get_max_bytes(self) -> int:
        return self.limits.max_file_bytes

    def _validate_encoded_size(self, size: int) -> None:
        self.limits.check_file_size(size)

    def load_base64(self, media_type: str, data: str) -> tuple[np.ndarray, float]:
        self.limits.check_file_size(len(data) * 3 // 4 - data[-2:].count("="))
        self._filename = get_data_file_name(media_type)
        return super().load_base64(media_type, data)

    def _load_with_budget(self, source: BytesIO | Path) -> tuple[np.ndarray, float]:
        rate = self.limits.sample_rate
        reader = self.limits.open(
            source, filename=self._filename, cancelled=self._cancelled
        )
        expected = int(reader.measure() * rate) * _BYTES_PER_SAMPLE
        if budget := self.decoded_budget:
            budget.charge(expected)
        audio = read_mono(reader)
        if budget:
            budget.charge(audio.nbytes - expected)
        if reader.warnings:  # A chat answer has no field for them.
            codes = dict.fromkeys(warning.code for warning in reader.warnings)
            logger.warning("Warnings about a message's audio: %s.", ", ".join(codes))
        return audio, rate
