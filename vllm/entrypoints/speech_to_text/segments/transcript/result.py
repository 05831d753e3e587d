# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A recording's transcript, as its passes add to it."""

from dataclasses import dataclass, field, replace

import regex as re

from vllm.utils.audio_warning import AudioWarning

from .gaps import comes_before, covers, gap_of, has_end, join_gaps, with_parts
from .language import language_code
from .scores import tokens_between
from .segment import GAP_TEXT, FinishReason, ScoredToken, Segment, TextDelta

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\u3000-\u303f\uff01-\uff60]"
# Digits and ASCII punctuation belong to no script, so look past them.
_ENDS_UNSPACED = re.compile(rf"(?r){_UNSPACED}\P{{L}}*")
_STARTS_UNSPACED = re.compile(rf"\P{{L}}*{_UNSPACED}")


def segment_separator(before: str, after: str, language: str | None = None) -> str:
    """Nothing between Chinese or Japanese segments, and else a space.

    If the transcript is in such a language, one side in its script is enough.
    """
    # A stream has only the first word when it must decide.
    first_word = after.split(maxsplit=1)[0] if after.strip() else ""
    sides = (_ENDS_UNSPACED.match(before), _STARTS_UNSPACED.match(first_word))
    is_unspaced = language_code(language) in ("ja", "zh")
    return "" if (any if is_unspaced else all)(sides) else " "


@dataclass
class TranscriptionResult:
    """Streams send what `add` returns, and whole answers read the rest."""

    language: str | None = None
    """That of the request, or else the one that the model detected."""
    duration: float = 0.0
    segments: list[Segment] = field(default_factory=list)
    text_parts: list[str] = field(default_factory=list)
    finish_reason: FinishReason = "stop"
    prompt_tokens: int = 0
    completion_tokens: int = 0
    _warnings: list[AudioWarning] = field(default_factory=list)
    # How much of the open segment's text has been added.
    _open_length: int = 0
    known_speaker_names: list[str] = field(default_factory=list)
    tokens: list[ScoredToken] = field(default_factory=list)
    """Empty unless logprobs were asked for. Joined, their texts are `text`."""
    transcribed_seconds: float | None = None
    """How much of the recording was transcribed, if not all of it."""
    has_logprobs: bool = False
    """Whether logprobs were asked for, so that a gap needs a token too."""
    # Warnings come early, as windows are decoded ahead. Their gaps wait here.
    _waiting_gaps: list[Segment] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.text_parts)

    @property
    def gaps(self) -> list[Segment]:
        """The segments that mark a stretch as not transcribed."""
        return [segment for segment in self.segments if GAP_TEXT.search(segment.text)]

    def add(self, event: TextDelta | Segment) -> list[TextDelta | Segment]:
        """Add words, or a segment with whatever of its text is still to come.

        Gaps that lie before a segment are added first.
        """
        if not self._waiting_gaps or self._open_length:
            return self._append(event)
        if isinstance(event, TextDelta):
            # Only their segment's start will tell whether the words follow a gap.
            return [] if any(map(has_end, self._waiting_gaps)) else self._append(event)
        due = [gap for gap in self._waiting_gaps if comes_before(gap, event)]
        return ([] if event.is_gap else self._add_gaps(due)) + self._append(event)

    def add_last_gaps(self) -> list[TextDelta | Segment]:
        """Call this after the last segment."""
        return self._add_gaps(list(self._waiting_gaps))

    def _add_gaps(self, gaps: list[Segment]) -> list[TextDelta | Segment]:
        for gap in gaps:
            self._waiting_gaps.remove(gap)
        # Work that was taken up again has its earlier gaps among its segments.
        marked = [s for s in self.segments if s.is_gap] if gaps else []
        new = (gap for gap in gaps if not any(covers(old, gap) for old in marked))
        return [
            added
            for gap in join_gaps(new)
            for added in self._append(with_parts(gap, self.has_logprobs))
        ]

    def _append(self, event: TextDelta | Segment) -> list[TextDelta | Segment]:
        closes = isinstance(event, Segment)
        first = self._open_length if closes else 0
        text = event.text[first:]
        added: list[TextDelta | Segment] = []
        if text:
            separator = ""
            if self.segments and not self._open_length:
                before = self.segments[-1].text
                separator = segment_separator(before, text, self.language)
            self._open_length += len(text)
            self.text_parts.append(separator + text)
            if tokens := tokens_between(event.tokens, first, len(event.text)):
                tokens[0] = replace(tokens[0], text=separator + tokens[0].text)
            self.tokens += tokens
            added.append(TextDelta(separator + text, len(self.segments), tuple(tokens)))
        if isinstance(event, Segment):
            self._open_length = 0
            self.segments.append(event)
            added.append(event)
        return added

    def warn(self, warning: AudioWarning, reason: FinishReason = "stop") -> None:
        """Give a `reason` other than `stop` if the model left speech out."""
        self._warnings.append(warning)
        if gap := gap_of(warning):
            self._waiting_gaps.append(gap)
        if "length" in (reason, self.finish_reason):
            self.finish_reason = "length"
        elif reason != "stop":
            self.finish_reason = reason

    @property
    def warnings(self) -> list[AudioWarning]:
        """In the recording's order, with like ones that touch joined."""
        joined: list[AudioWarning] = []
        latest: dict[tuple[str, str], int] = {}
        for warning in sorted(self._warnings, key=lambda w: (w.start or 0, w.message)):
            kind = (warning.code, warning.message)
            if kind in latest and joined[latest[kind]].end == warning.start:
                joined[latest[kind]] = replace(joined[latest[kind]], end=warning.end)
            else:
                latest[kind] = len(joined)
                joined.append(warning)
        return joined
