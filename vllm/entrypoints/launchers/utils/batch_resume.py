# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`run-batch --resume`: keeps what an earlier run has answered, and runs the rest."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from vllm.entrypoints.launchers.utils.whole_file import replacing


def _read(line: str | bytes) -> dict[str, Any]:
    try:
        fields = from_json(line)
    except (TypeError, ValueError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _custom_id(line: str | bytes) -> str | None:
    id = _read(line).get("custom_id")
    return id if isinstance(id, str) else None


def keep_answers(output: Path) -> Counter[str | None]:
    """Drop errors and a half-written line from the output, and count the rest by id."""
    answered: Counter[str | None] = Counter()
    output.touch()
    with replacing(output.resolve()) as new, output.open("rb") as old:
        for line in old:
            fields = _read(line)
            if fields.get("response") and not fields.get("error"):
                answered[_custom_id(line)] += 1
                new.write(line.rstrip(b"\r\n") + b"\n")
    return answered


def unanswered(lines: Iterable[str], answered: Counter[str | None]) -> Iterator[str]:
    left = answered.copy()
    for line in filter(str.strip, lines):
        if left[id := _custom_id(line)]:
            left[id] -= 1
        else:
            yield line


def restore_order(lines: Iterable[str], output: Path) -> None:
    """Sort the output as the input is. An answer to no line of it goes last."""
    with replacing(output.resolve()) as new, output.open("rb") as old:
        offsets, offset = defaultdict[str | None, deque[int]](deque), 0
        for answer in old:
            offsets[_custom_id(answer)].append(offset)
            offset += len(answer)
        ids = map(_custom_id, filter(str.strip, lines))
        order = [offsets[id].popleft() for id in ids if offsets[id]]
        for offset in order + sorted(o for rest in offsets.values() for o in rest):
            old.seek(offset)
            new.write(old.readline())
