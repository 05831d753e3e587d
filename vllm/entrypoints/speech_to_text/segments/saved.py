# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A finished transcript as plain data, which can be saved, edited and loaded."""

import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from vllm.entrypoints.launchers.utils.whole_file import replacing
from vllm.logger import init_logger
from vllm.utils.audio_warning import AudioWarning

from .edits.glossary import Glossary
from .edits.phrases import Match, PhraseFinder
from .edits.redaction import Redaction, RedactionReport
from .edits.replacing import in_its_place, replace_matches
from .formats.cues import CueStyle
from .formats.diarized import to_diarized
from .formats.paragraphs import to_paragraphs
from .formats.recording_file import RecordingFile
from .formats.saved_file import SavedFile
from .formats.subtitles import to_srt, to_vtt
from .formats.table import to_csv
from .transcript.gap_edits import (
    as_gap,
    finish_reason_of,
    open_warnings,
    unmarked_gaps,
)
from .transcript.gaps import gap_of, with_parts
from .transcript.result import TranscriptionResult
from .transcript.retiming import attach_words
from .transcript.scores import tokens_between
from .transcript.segment import GAP_TEXT, ScoredToken, Segment
from .transcript.splitting import split_at
from .transcript.words import CONTROL_CHARACTER, printable

_logger = init_logger(__name__)

FORMATS = ("json", "txt", "srt", "vtt", "csv", "docx")

_TEXT_EDITED = AudioWarning(
    "text_edited",
    "The transcript's top-level `text` differs from its `segments`, and only those "
    "count. Make corrections in the `text` of each segment.",
)


def _read_segments(file: SavedFile) -> list[Segment]:
    segments = file.get_segments()
    spoken = [segment for segment in segments if not segment.is_gap]
    timed = iter(
        attach_words(spoken, file.get_spoken_words()) if file.words else spoken
    )
    return [
        with_parts(as_gap(s), has_tokens=False) if s.is_gap else next(timed)
        for s in segments
    ]


def _with_tokens(transcript: TranscriptionResult) -> list[Segment]:
    """The segments, each with its part of the transcript's tokens."""
    tokens, segments, position = transcript.tokens, [], 0
    starts = list(accumulate((len(token.text) for token in tokens), initial=0))
    # Each of `text_parts` is one segment's text, after its separator.
    for segment, part in zip(transcript.segments, transcript.text_parts):
        position += len(part)
        start = position - len(segment.text)
        # If a segment was split by hand, one token may lie in both parts.
        first = max(0, bisect_left(starts, start) - 1)
        own = tokens_between(
            tokens[first : bisect_left(starts, position)],
            start - starts[first],
            position - starts[first],
        )
        segments.append(replace(segment, tokens=tuple(own)))
    return segments


def _joined(
    file: SavedFile, segments: list[Segment], gaps: list[Segment]
) -> TranscriptionResult:
    """The segments with their text, their tokens if those still fit, and `gaps`."""
    # A file that names no language may still have been joined as Chinese is.
    for language in [file.language] if file.language else ["zh", None]:
        result = TranscriptionResult(language)
        for segment in segments:
            result.add(segment)
        if result.text == file.text:
            break
    tokens = [ScoredToken(t.token, t.logprob) for t in file.logprobs or ()]
    if tokens and "".join(token.text for token in tokens) == result.text:
        result.has_logprobs, result.tokens = True, tokens
        result.segments = _with_tokens(result)
    if not gaps:
        return result
    with_gaps = TranscriptionResult(
        language, has_logprobs=result.has_logprobs, _waiting_gaps=list(gaps)
    )
    for segment in result.segments:
        with_gaps.add(segment)
    with_gaps.add_last_gaps()
    return with_gaps


def write_whole(path: Path, content: bytes | str) -> None:
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@dataclass
class SavedTranscript(TranscriptionResult):
    """A result that needs neither the model nor the audio any more."""

    recording: RecordingFile | None = None
    """The file that it was made from, if that is known."""
    own_fields: dict[str, Any] = field(default_factory=dict)
    """What a user has added to the file's top level."""

    @classmethod
    def from_dict(cls, answer: Any) -> Self:
        """Read a `diarized_json` answer. Its segments count, also if they were edited,
        and the text and the words follow them."""
        file = SavedFile.read(answer)
        segments, warnings = _read_segments(file), file.get_warnings()
        before, unmarked = file.get_gaps(), []
        if file.gaps is None:
            unmarked = unmarked_gaps(warnings, segments, file.text, file.duration)
            before = list(filter(None, map(gap_of, warnings)))
        result = _joined(file, segments, unmarked)

        # A gap's text as it was typed still names it, though its times were edited.
        marked = [s for s in file.get_segments() if GAP_TEXT.search(s.text)]
        warnings = [w for w in warnings if w.code != _TEXT_EDITED.code]
        result._warnings = open_warnings(warnings, before, marked + unmarked)
        result.finish_reason = file.finish_reason
        if len(result._warnings) < len(warnings):
            result.finish_reason = finish_reason_of(result._warnings)
        if file.has_edited_text:
            _logger.warning(_TEXT_EDITED.message)
            result.warn(_TEXT_EDITED)

        result.language, result.duration = file.language, file.duration
        result.known_speaker_names = file.known_speaker_names or []
        result.transcribed_seconds = file.usage.seconds
        return cls(**vars(result), recording=file.recording, own_fields=file.own_fields)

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

    def _with_segments(self, segments: Iterable[Segment]) -> Self:
        joined = TranscriptionResult(self.language)
        for segment in segments:
            joined.add(segment)
        return replace(
            self,
            segments=joined.segments,
            text_parts=joined.text_parts,
            tokens=joined.tokens,
        )

    def find(self, phrase: str, match_case: bool = False) -> list[Match]:
        """Where a word or a phrase stands as whole words, in order."""
        return PhraseFinder([phrase], match_case).find(self.segments)

    def replace_matches(self, matches: Iterable[Match], new: str) -> Self:
        """A copy with `new` in the place of these of `find`'s matches."""
        new = printable(new)
        changes = ((m, in_its_place(self.segments, m, new)) for m in matches)
        return self._with_segments(replace_matches(self.segments, changes))

    def replace(self, old: str, new: str, match_case: bool = False) -> Self:
        """A copy with `new` wherever `find` has `old`. It takes the old words' time."""
        return self.replace_matches(self.find(old, match_case), new)

    def split(self, index: int, offset: int) -> Self:
        """A copy in which a segment is cut in two before a character of its text."""
        segments = list(self.segments)
        parts = split_at(segments[index], offset)
        segments[index : index + 1 or None] = parts
        return self._with_segments(segments)

    def correct(
        self, glossary: Glossary, done: Collection[str] = ()
    ) -> tuple[Self, dict[str, int]]:
        """A copy with the glossary's corrections, and how often each was made. The
        wrong texts in `done` are not looked for."""
        segments, counts = glossary.apply(self.segments, done)
        return self._with_segments(segments) if any(counts.values()) else self, counts

    @property
    def is_redacted(self) -> bool:
        return self.own_fields.get("redacted") is True

    def redact(self, redaction: Redaction) -> tuple[Self, RedactionReport]:
        """A copy with labels for the listed names, and without its `recording`."""
        found = Counter(dict.fromkeys(redaction.labels, 0))
        redact = partial(redaction.apply_to_value, found=found)
        names = redaction.apply_to_speakers(self.speakers, found)
        segments = [
            replace(segment, speaker=names.get(segment.speaker or ""))
            for segment in redaction.apply(self.segments, found)
        ]
        copy = replace(
            self._with_segments(segments),
            language=redact(self.language),
            # The others were only looked for, and are no part of this recording.
            known_speaker_names=[
                names[name] for name in self.known_speaker_names if name in names
            ],
            _warnings=[
                replace(w, code=redact(w.code), message=redact(w.message))
                for w in self._warnings
            ],
            recording=None,
            own_fields=redact(self.own_fields) | {"redacted": True},
        )
        texts = [segment.text for segment in segments] + copy.speakers
        return copy, RedactionReport(found, redaction.find_similar(texts))

    def to_dict(self, folder: Path | None = None) -> dict[str, Any]:
        """The `diarized_json` answer, with the recording and the user's own fields."""
        has_words = all(segment.words for segment in self.segments)
        answer = to_diarized(self, has_words, bool(self.tokens)).model_dump()
        if self.recording:
            answer["recording"] = self.recording.to_dict(folder)
        words = (word for segment in self.segments for word in segment.words)
        for fields, segment in zip(answer["segments"], self.segments):
            fields |= segment.own_fields
        for fields, word in zip(answer.get("words", ()), words):
            fields |= word.own_fields
        return answer | self.own_fields

    def _make_style(self, style: dict[str, Any]) -> CueStyle:
        style = {"language": self.language} | style
        return CueStyle(**style, names=frozenset(self.known_speaker_names))

    def format(self, format: str, folder: Path | None = None, **style: Any) -> str:
        """The text of one of `FORMATS`, as a server would write it.

        `folder` is where the file will lie, for the way from there to the recording.
        `style` takes `max_line_width`, `max_line_count`, `speaker_labels` and
        `language`.
        """
        cues = self._make_style(style)
        match format:
            case "json":
                answer = replace(self, language=cues.language).to_dict(folder)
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
            case "csv":
                return to_csv(self.segments, cues)
            case "docx":
                raise ValueError("A docx is no text. Use `to_bytes` or `save`.")
        raise ValueError(f"The format is one of {', '.join(FORMATS)}, not {format!r}.")

    def to_bytes(
        self,
        format: str,
        folder: Path | None = None,
        title: str | None = None,
        **style: Any,
    ) -> bytes:
        """The file in one of `FORMATS`. A docx has the `title`, or else the name of the
        recording. The other arguments are those of `format`."""
        if format == "docx":
            from .formats.document import to_docx

            if title is None:
                title = self.recording.path.stem if self.recording else ""
            return to_docx(self.segments, self._make_style(style), title)
        # Without a byte order mark, Excel does not read a CSV file as UTF-8.
        encoding = "utf-8-sig" if format == "csv" else "utf-8"
        return self.format(format, folder, **style).encode(encoding)

    def save(self, path: Path | str, **style: Any) -> None:
        """Write the format that the path's extension names."""
        path = Path(path)
        saved = path if path.suffix.lower() == ".json" else path.with_suffix(".json")
        if self.is_redacted and saved.exists() and not self.load(saved).is_redacted:
            raise ValueError(
                f"{saved} is not redacted, so a redacted copy needs another name or "
                "another folder."
            )
        write_whole(path, self.to_bytes(path.suffix[1:].lower(), path.parent, **style))
