# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How far transcripts are from others, in words, speakers and times."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import regex as re
from meeteval.io import SegLST
from meeteval.wer import combine_error_rates, cpwer, siso_word_error_rate, tcpwer
from pydantic import BaseModel, Field, ValidationInfo, field_validator

_COLLAR_S = 5
_TAG = re.compile(r"\[[^\]]*\]")
# Chinese and Japanese are scored by the character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = re.compile(rf"(?V1)[{_UNSPACED}]|[[\w']--[{_UNSPACED}]]+")


class Turn(BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    start: float = Field(ge=0)
    end: float
    speaker: str | None = None
    text: str

    @field_validator("end")
    @classmethod
    def _follows_start(cls, end: float, info: ValidationInfo) -> float:
        if end < info.data.get("start", 0):
            raise ValueError("it ends before it starts")
        return end


class ErrorRates(NamedTuple):
    wer: float
    """Counts wrong words."""
    cpwer: float
    """Also counts words that went to the wrong speaker."""
    tcpwer: float
    """Also counts words at the wrong time."""


def _words(text: str) -> str:
    """In lower case, without punctuation or tags such as [Music]."""
    text = _TAG.sub(" ", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return " ".join(_WORD.findall(text))


def _rows(turns: Sequence[Turn], with_speakers: bool) -> list[dict[str, Any]]:
    rows = [
        {
            "session_id": "recording",
            "start_time": turn.start,
            "end_time": turn.end,
            "speaker": str(turn.speaker) if with_speakers else "",
            "words": words,
        }
        for turn in sorted(turns, key=lambda turn: turn.start)
        if (words := _words(turn.text))
    ]
    nothing = {"start_time": 0, "end_time": 0, "speaker": "", "words": ""}
    return rows or [{"session_id": "recording", **nothing}]


def error_rates(
    pairs: Iterable[tuple[Sequence[Turn], Sequence[Turn]]],
) -> ErrorRates | None:
    """Over pairs of a reference and a transcript. None if no reference has a word.

    Speakers do not count against a reference that names none.
    """
    rates = []
    for pair in pairs:
        with_speakers = any(turn.speaker is not None for turn in pair[0])
        rows = [_rows(turns, with_speakers) for turns in pair]
        texts = [" ".join(row["words"] for row in side) for side in rows]
        reference, heard = map(SegLST, rows)
        rates.append(
            (
                siso_word_error_rate(*texts),
                cpwer(reference, heard)["recording"],
                tcpwer(reference, heard, collar=_COLLAR_S)["recording"],
            )
        )
    if not any(words.length for words, *_ in rates):
        return None
    return ErrorRates(*(combine_error_rates(*x).error_rate for x in zip(*rates)))
