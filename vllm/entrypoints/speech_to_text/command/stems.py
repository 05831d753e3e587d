# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Names each input's outputs, so that those of earlier runs stay with their input."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from ..segments.names import KEPT
from ..segments.saved import FORMATS
from .inputs import Input
from .progress import say
from .record import UNRECORDED_FORMATS, load_record

_NAME_BYTES = 255


def shorten(stem: str, ending: str = ".json") -> str:
    """The stem, or as much of it as leaves room for `ending` in a file's name."""
    folder, name = os.path.split(stem)
    if len(data := os.fsencode(name)) <= (room := _NAME_BYTES - len(ending)):
        return stem
    mark = f"~{hashlib.sha256(data).hexdigest()[:8]}"
    return os.path.join(folder, data[: room - len(mark)].decode(errors="ignore") + mark)


def find_kept_base(base: Path) -> str:
    """A name for the earlier outputs of `base`, which no format has yet."""
    endings = (f"{KEPT}{number}" for number in count(1))
    bases = (shorten(str(base), f"{ending}.json") + ending for ending in endings)
    return next(
        kept
        for kept in bases
        if not any(os.path.lexists(f"{kept}.{format}") for format in FORMATS)
    )


def _stem(file: Input, name: str) -> str:
    return shorten(os.path.join(os.path.dirname(file.stem), name))


def _owner(base: Path) -> str | None:
    """The name of the recording that these outputs were made from, if it is known."""
    # A record that cannot be read is reported when its input's turn comes.
    with suppress(OSError, ValueError):
        record = load_record(base)
        return record.recording_name if record and _written_at(base, FORMATS) else None
    return None


def _written_at(base: Path, formats: Sequence[str] = UNRECORDED_FORMATS) -> int | None:
    paths = filter(os.path.isfile, (f"{base}.{format}" for format in formats))
    return min((os.stat(path).st_mtime_ns for path in paths), default=None)


def _there_first(files: list[Input], written_at: int) -> Input | None:
    """Of recordings with one stem, the only one that is older than their outputs."""
    # Copying a folder changes every ctime, and a copied file may keep its mtime.
    for time in ("st_ctime_ns", "st_mtime_ns"):
        older = [f for f in files if getattr(f.path.stat(), time) <= written_at]
        if len(older) == 1:
            return older[0]
    return None


def settle_stems(files: Sequence[Input], folder: Path) -> list[Input]:
    """The inputs, each with the stem that its outputs have, or else with a free one."""
    stems: dict[Input, str] = {}
    usual = {file.stem for file in files}
    sharing = defaultdict[str, list[Input]](list)
    for file in (file for file in files if not file.is_transcript):
        short, full = _stem(file, file.path.stem), _stem(file, file.path.name)
        owners = {stem: _owner(folder / stem) for stem in (short, full)}
        if recorded := [stem for stem in owners if owners[stem] == file.path.name]:
            stems[file] = recorded[0]
        elif (
            not owners[full]
            and _written_at(folder / full)
            and (full == file.stem or full not in usual)
        ):
            stems[file] = full
        elif not owners[short] and short not in usual and file.path.exists():
            sharing[short].append(file)

    # Outputs with no record, whose recording has since been joined by a namesake.
    for short, group in sharing.items():
        if short not in stems.values() and (written_at := _written_at(folder / short)):
            if first := _there_first(group, written_at):
                stems[first] = short
            else:
                names = " or ".join(file.path.name for file in group)
                say(f"{os.path.relpath(folder / short)}.* may be of {names}: not used.")

    taken = set(stems.values())
    for file in (file for file in files if file not in stems):
        numbered = (f"{file.path.name}.{number}" for number in count(2))
        for name in chain([os.path.basename(file.stem), file.path.name], numbered):
            if (stem := _stem(file, name)) not in taken and (
                file.is_transcript or _owner(folder / stem) in (None, file.path.name)
            ):
                stems[file] = stem
                taken.add(stem)
                break
    return [file._replace(stem=stems[file]) for file in files]
