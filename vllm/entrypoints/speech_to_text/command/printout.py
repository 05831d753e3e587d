# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Outputs that each run makes anew from the input, such as standard output."""

from abc import ABC, abstractmethod
from typing import BinaryIO

from ..segments.saved import SavedTranscript
from .edits import correct
from .inputs import Input
from .origin import Origin, Wanted, is_incomplete, pick_renames
from .redactor import Redactor


class DirectOutput(ABC):
    """Takes the place of `Outputs` where no transcript is kept."""

    is_due, has_gap, base = True, False, None

    def __init__(self, file: Input, wanted: Wanted) -> None:
        self.file, self.origin, self._wanted = file, Origin(file, wanted), wanted

    @abstractmethod
    def _put(self, transcript: SavedTranscript) -> None: ...

    def write_saved(self) -> bool:
        if transcript := self.origin.use_saved():
            self.write(transcript)
        return transcript is not None

    def write(self, transcript: SavedTranscript, model: str | None = None) -> None:
        file, wanted = self.file, self._wanted
        transcript = transcript.rename(pick_renames(file, transcript, wanted.rename))
        self._put(correct(file, transcript, wanted.glossary))
        self.has_gap = is_incomplete(transcript)


class Printout(DirectOutput):
    def __init__(
        self, stream: BinaryIO, file: Input, wanted: Wanted, redactor: Redactor | None
    ) -> None:
        super().__init__(file, wanted)
        self._stream, self._redactor = stream, redactor

    def _put(self, transcript: SavedTranscript) -> None:
        wanted = self._wanted
        if self._redactor:
            transcript = self._redactor.redact(transcript)
        self._stream.write(transcript.to_bytes(wanted.formats[0], **wanted.style))
        self._stream.flush()
