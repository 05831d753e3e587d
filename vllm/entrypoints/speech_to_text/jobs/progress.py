# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keeps what a running job has finished, so that its next run can go on from there.

The file has a line of JSON for each save, with only what is new. It is not synced,
because a power cut that takes its last lines costs only their work.
"""

from dataclasses import dataclass
from typing import BinaryIO

from pydantic import BaseModel, ConfigDict, ValidationError

from vllm.logger import init_logger
from vllm.multimodal.media.audio_stream import AudioWarning

from ..segments.transcript.result import TranscriptionResult
from ..segments.transcript.segment import Segment
from .protocol import Job

logger = init_logger(__name__)


class _Line(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    segments: list[Segment]
    warnings: list[AudioWarning] = []
    warnings_kept: int = 0
    """How many of the earlier lines' warnings still hold. A new run states its own."""
    language: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0


def _read(data: bytes) -> tuple[TranscriptionResult, int]:
    """What is saved up to the first line that is not whole, and its size in bytes."""
    result, size = TranscriptionResult(), 0
    for text in data.split(b"\n")[:-1]:
        try:
            line = _Line.model_validate_json(text)
        except ValidationError:
            break
        size += len(text) + 1
        result.segments += line.segments
        result._warnings[line.warnings_kept :] = line.warnings
        result.language = line.language
        result.prompt_tokens = line.prompt_tokens
        result.completion_tokens = line.completion_tokens
    return result, size


def partial_transcript(
    data: bytes, job: Job, start: float, has_logprobs: bool
) -> TranscriptionResult:
    """The saved segments of a job that began at `start`, and a gap for the rest."""
    saved, _ = _read(data)
    result = TranscriptionResult(
        saved.language, job.duration, has_logprobs=has_logprobs
    )
    reached = start
    for segment in saved.segments:
        result.add(segment)
        # Segments come in the order of their starts, so another channel may still
        # have one that begins within this one.
        end = segment.end if segment.channel is None else segment.start
        reached = max(reached, end)
    for warning in saved.warnings:
        # Windows run ahead of the segments, and the last gap covers what they met.
        if warning.start is None or warning.start < reached:
            result.warn(warning)
    message = f"This transcript is partial, because its job's status is {job.status}."
    result.warn(AudioWarning("partial", message, reached), "length")
    result.add_last_gaps()
    result.transcribed_seconds = reached - start
    return result


@dataclass
class ProgressLog:
    """Its methods block. Call `load` before the first `save`."""

    file: BinaryIO
    """Unbuffered, and open for appending."""
    _segments_saved: int = 0
    _warnings_saved: int = 0
    _has_failed: bool = False

    def load(self) -> TranscriptionResult:
        """What earlier runs finished. A line that is not whole is cut off."""
        self.file.seek(0)
        result, size = _read(self.file.read())
        self.file.truncate(size)
        self._segments_saved = len(result.segments)
        return result

    def save(self, result: TranscriptionResult) -> None:
        """`result` begins with the segments that were loaded."""
        if self._has_failed:
            return
        line = _Line(
            segments=result.segments[self._segments_saved :],
            warnings=result._warnings[self._warnings_saved :],
            warnings_kept=self._warnings_saved,
            language=result.language,
            prompt_tokens=result.prompt_tokens,
            completion_tokens=result.completion_tokens,
        )
        data = line.model_dump_json(exclude_defaults=True).encode() + b"\n"
        try:
            while data:
                data = data[self.file.write(data) :]
        except OSError as error:
            # The job goes on, and only a restart would lose what it does from now on.
            logger.warning_once("A job's progress cannot be saved: %s", str(error))
            self._has_failed = True
        self._segments_saved += len(line.segments)
        self._warnings_saved += len(line.warnings)
