# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What is read of a saved transcript, which is a `diarized_json` answer."""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from vllm.utils.audio_warning import AudioWarning

from ..transcript.gaps import make_gap
from ..transcript.retiming import StoredWord
from ..transcript.segment import GAP_TEXT, FinishReason, Segment, TimedWord
from .diarized import FORMAT_VERSION
from .protocol import TokenLogprob
from .recording_file import RecordingFile

# The bound keeps a mistyped time from overflowing a subtitle's clock.
_LATEST_S = 1e7
_GAP_WORDS = 6


class _Part(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, extra="allow")

    derived: ClassVar[set[str]] = set()
    """Fields that are written anew each time, and so are not read."""

    @property
    def own_fields(self) -> dict[str, Any]:
        """What the user has added."""
        extra = self.model_extra or {}
        return {name: extra[name] for name in extra if name not in self.derived}


class _Span(_Part):
    start: float = Field(ge=0, lt=_LATEST_S)
    end: float = Field(ge=0, lt=_LATEST_S)
    speaker: str | None = None
    channel: int | None = None


class _Segment(_Span):
    derived = {"type", "id"}

    text: str


class _Word(_Span):
    word: str
    estimated: bool = True
    probability: float | None = None


class _Gap(BaseModel):
    start: float = Field(ge=0, lt=_LATEST_S)
    end: float | None = Field(None, ge=0, lt=_LATEST_S)
    channel: int | None = None


class _Warning(_Gap):
    code: str
    message: str
    start: float | None = Field(None, ge=0, lt=_LATEST_S)  # type: ignore[assignment]


class _Usage(BaseModel):
    seconds: int | None = None


class SavedFile(_Part):
    derived = {"task", "word_timing"}

    format_version: int = FORMAT_VERSION
    duration: float = Field(ge=0, lt=_LATEST_S)
    text: str = ""
    language: str | None = None
    segments: list[_Segment]
    words: list[_Word] | None = None
    logprobs: list[TokenLogprob] | None = None
    known_speaker_names: list[str] | None = None
    finish_reason: FinishReason = "stop"
    warnings: list[_Warning] = []
    gaps: list[_Gap] | None = None
    """Without this field, the segments have not been given the warnings' gaps."""
    usage: _Usage = _Usage()
    recording: RecordingFile | None = None

    @classmethod
    def read(cls, answer: Any) -> Self:
        if isinstance(answer, dict):
            version = answer.get("format_version")
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise ValueError(
                    f"The transcript has format version {version}, and this vLLM "
                    f"reads up to {FORMAT_VERSION}. Upgrade vLLM."
                )
            # A client may have put it together from a stream's last event.
            if answer.get("type") == "transcript.text.done":
                answer = {name: answer[name] for name in answer if name != "type"}
        try:
            file = cls.model_validate(answer)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the file"
            raise ValueError(
                f"Not a saved transcript: {place}: {first['msg']}."
            ) from None
        for index, segment in enumerate(file.segments):
            if segment.end < segment.start:
                raise ValueError(f"segments.{index} ends before it starts.")
        return file

    def get_segments(self) -> list[Segment]:
        """A segment whose text is blank counts as deleted."""
        return [
            Segment(
                s.start,
                s.end,
                s.speaker or None,
                text,
                channel=s.channel,
                own_fields=s.own_fields,
            )
            for s in self.segments
            if (text := s.text.strip())
        ]

    def get_spoken_words(self) -> list[StoredWord]:
        """A gap's own words were never said, so their times are of no use."""
        words, stored, skip_to = self.words or [], [], 0
        for index, w in enumerate(words):
            if w.word == "[Not":
                following = words[index : index + _GAP_WORDS]
                if gap := GAP_TEXT.match(" ".join(word.word for word in following)):
                    skip_to = index + len(gap[0].split())
            if index >= skip_to:
                word = TimedWord(
                    w.word, w.start, w.end, w.estimated, w.probability, w.own_fields
                )
                stored.append(StoredWord(word, w.speaker, w.channel))
        return stored

    def get_gaps(self) -> list[Segment]:
        return [make_gap(gap.start, gap.end, gap.channel) for gap in self.gaps or ()]

    def get_warnings(self) -> list[AudioWarning]:
        return [AudioWarning(w.code, w.message, w.start, w.end) for w in self.warnings]

    @property
    def has_edited_text(self) -> bool:
        """Whether the top-level text agrees with neither the segments nor the words."""
        segments = "".join(segment.text for segment in self.segments)
        words = "".join(word.word for word in self.words or ())
        letters = ["".join(text.split()) for text in (self.text, segments, words)]
        return bool(self.text) and letters[0] not in letters[1:]
