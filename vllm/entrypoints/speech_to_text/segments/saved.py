# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A finished transcript as plain data, which can be saved, edited and loaded."""

import json
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from vllm.logger import init_logger

from vllm.entrypoints.launchers.utils.whole_file import replacing
from vllm.multimodal.media.audio_stream import AudioWarning

from .formats.cues import CueStyle
from .formats.diarized import FORMAT_VERSION, to_diarized
from .formats.paragraphs import to_paragraphs
from .formats.protocol import TokenLogprob
from .formats.recording_file import RecordingFile
from .formats.subtitles import to_srt, to_vtt
from .transcript.result import TranscriptionResult
from .transcript.retiming import StoredWord, attach_words
from .transcript.scores import tokens_between
from .transcript.segment import FinishReason, ScoredToken, Segment, TimedWord
from .transcript.words import CONTROL_CHARACTER

_logger = init_logger(__name__)

FORMATS = ("json", "txt", "srt", "vtt")


class _Span(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    # The upper bound keeps a mistyped time from overflowing a subtitle's clock.
    start: float = Field(ge=0, lt=1e7)
    end: float = Field(ge=0, lt=1e7)
    speaker: str | None = None
    channel: int | None = None


class _Segment(_Span):
    text: str


class _Word(_Span):
    word: str
    estimated: bool = True
    probability: float | None = None


class _Usage(BaseModel):
    seconds: int | None = None


class _File(BaseModel):
    """What is read of a `diarized_json` answer."""

    format_version: int = FORMAT_VERSION
    duration: float = Field(ge=0, lt=1e7)
    text: str = ""
    language: str | None = None
    segments: list[_Segment]
    words: list[_Word] | None = None
    logprobs: list[TokenLogprob] | None = None
    known_speaker_names: list[str] | None = None
    finish_reason: FinishReason = "stop"
    warnings: list[AudioWarning] = []
    usage: _Usage = _Usage()
    recording: RecordingFile | None = None


def _letters(*texts: str) -> str:
    return "".join("".join(texts).split())


def _with_tokens(transcript: TranscriptionResult) -> list[Segment]:
    """The segments, each with its part of the transcript's tokens."""
    tokens, segments, position, first = transcript.tokens, [], 0, 0
    ends = list(accumulate(len(token.text) for token in tokens))
    # Each of `text_parts` is one segment's text, after its separator.
    for segment, part in zip(transcript.segments, transcript.text_parts):
        position += len(part)
        stop = bisect_left(ends, position) + 1
        own = tokens_between(
            tokens[first:stop], len(part) - len(segment.text), len(part)
        )
        segments.append(replace(segment, tokens=tuple(own)))
        first = stop
    return segments


def write_whole(path: Path, text: str) -> None:
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(text.encode())


@dataclass
class SavedTranscript(TranscriptionResult):
    """A result that needs neither the model nor the audio any more."""

    recording: RecordingFile | None = None
    """The file that it was made from, if that is known."""

    @classmethod
    def from_dict(cls, answer: Any) -> Self:
        """Read a `diarized_json` answer. Its segments count, also if they were edited,
        and the text and the words follow them."""
        version = answer.get("format_version") if isinstance(answer, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(
                f"The transcript has format version {version}, and this vLLM reads "
                f"up to {FORMAT_VERSION}. Upgrade vLLM."
            )
        try:
            file = _File.model_validate(answer)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the file"
            raise ValueError(
                f"Not a saved transcript: {place}: {first['msg']}."
            ) from None

        segments = []
        for index, s in enumerate(file.segments):
            if s.end < s.start:
                raise ValueError(f"segments.{index} ends before it starts.")
            if text := s.text.strip():
                segments.append(
                    Segment(s.start, s.end, s.speaker or None, text, channel=s.channel)
                )
        if file.words:
            stored = [
                StoredWord(
                    TimedWord(w.word, w.start, w.end, w.estimated, w.probability),
                    w.speaker,
                    w.channel,
                )
                for w in file.words
            ]
            segments = attach_words(segments, stored)

        # A file that names no language may still have been joined as Chinese is.
        for language in [file.language] if file.language else ["zh", None]:
            transcript = cls(
                language,
                file.duration,
                finish_reason=file.finish_reason,
                _warnings=file.warnings,
                known_speaker_names=file.known_speaker_names or [],
                transcribed_seconds=file.usage.seconds,
                recording=file.recording,
            )
            for segment in segments:
                transcript.add(segment)
            if transcript.text == file.text:
                break
        transcript.language = file.language
        tokens = [ScoredToken(t.token, t.logprob) for t in file.logprobs or ()]
        if "".join(token.text for token in tokens) == transcript.text:
            transcript.tokens = tokens
            transcript.segments = _with_tokens(transcript)
        words = _letters(*(word.word for word in file.words or ()))
        if words == _letters(transcript.text) != _letters(file.text):
            _logger.warning(
                "Edits to a transcript's `text` do not count: edit `segments`."
            )
        return transcript

    @classmethod
    def from_json(cls, content: bytes | str) -> Self:
        try:
            answer = json.loads(content)
        except ValueError as error:
            raise ValueError(f"The file is not JSON in UTF-8: {error}.") from None
        return cls.from_dict(answer)

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Read a file. The recording's path is taken to start from its folder."""
        path = Path(path)
        transcript = cls.from_json(path.read_bytes())
        if transcript.recording:
            transcript.recording = transcript.recording.found_from(path.parent)
        return transcript

    @property
    def speakers(self) -> list[str]:
        """In the order in which they first speak."""
        return list(dict.fromkeys(s.speaker for s in self.segments if s.speaker))

    def rename(self, names: Mapping[str, str] | Mapping[int, str]) -> Self:
        """A copy with other names. Two speakers that get one name become one."""
        new = {str(old): name.strip() for old, name in names.items()}
        for old, name in new.items():
            if old not in self.speakers:
                raise ValueError(f"There is no speaker {old!r}, only {self.speakers}.")
            if not name:
                raise ValueError(f"The new name of speaker {old!r} is empty.")
            if CONTROL_CHARACTER.search(name):
                raise ValueError(f"The new name {name!r} has a control character.")
        segments = [
            replace(s, speaker=new.get(s.speaker or "", s.speaker))
            for s in self.segments
        ]
        known = [name for name in self.known_speaker_names if name not in new]
        # A name that is another speaker's number joins the two, and stays a number.
        known += [name for name in new.values() if name not in self.speakers]
        return replace(
            self, segments=segments, known_speaker_names=list(dict.fromkeys(known))
        )

    def format(self, format: str, folder: Path | None = None, **style: Any) -> str:
        """The transcript in one of `FORMATS`, as a server would write it.

        `folder` is where the file will lie, for the way from there to the recording.
        `style` takes `max_line_width`, `max_line_count`, `speaker_labels` and
        `language`.
        """
        style = {"language": self.language} | style
        cues = CueStyle(**style, names=frozenset(self.known_speaker_names))
        match format:
            case "json":
                has_words = all(segment.words for segment in self.segments)
                answer = to_diarized(self, has_words, bool(self.tokens)).model_dump()
                if self.recording:
                    answer["recording"] = self.recording.to_dict(folder)
                text = json.dumps(answer, ensure_ascii=False, indent=1) + "\n"
                # A file's name need not be UTF-8, and JSON has escapes for that.
                return text.encode(errors="backslashreplace").decode()
            case "txt":
                return (
                    to_paragraphs(self.segments, cues)
                    if cues.speaker_labels
                    else self.text
                )
            case "srt":
                return to_srt(self.segments, cues)
            case "vtt":
                return to_vtt(self.segments, cues)
        raise ValueError(f"The format is one of {', '.join(FORMATS)}, not {format!r}.")

    def save(self, path: Path | str, **style: Any) -> None:
        """Write the format that the path's extension names."""
        path = Path(path)
        write_whole(path, self.format(path.suffix[1:].lower(), path.parent, **style))
