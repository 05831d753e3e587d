# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Takes a recording or a saved transcript into the folder."""

import asyncio
import hashlib
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path

import regex as re

from vllm.entrypoints.launchers.utils.whole_file import sync_folder
from vllm.entrypoints.speech_to_text.command.inputs import Inputs, is_input
from vllm.entrypoints.speech_to_text.command.record import lock_folder
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.multimodal.media.audio_stream.decoder import open_tracks
from vllm.utils.mem_constants import MiB_bytes

from .errors import PageError
from .folder import MAX_TRANSCRIPT_BYTES, Folder

_UNSAFE = re.compile(r"^[.\s]+|[/\\\p{Cc}]")
_LONGEST_SUFFIX = 16
_PARTIAL = "-upload"


def _is_json(name: str) -> bool:
    return name.lower().endswith(".json")


def check_size(name: str, size: int, limit: int) -> None:
    """`limit` is the server's, on a recording."""
    advice = " Compress it, or raise the server's VLLM_MAX_AUDIO_CLIP_FILESIZE_MB."
    if _is_json(name):
        limit, advice = MAX_TRANSCRIPT_BYTES, ""
    if size > limit:
        raise PageError(
            f"It has {size / MiB_bytes:.1f} MiB, and the limit is "
            f"{limit / MiB_bytes:g} MiB.{advice}"
        )


def delete_leftovers(folder: Folder) -> None:
    for path in folder.own.glob(f"*{_PARTIAL}*"):
        path.unlink()


def _check_content(path: Path) -> None:
    if _is_json(path.name):
        SavedTranscript.from_json(path.read_bytes())
        return
    with closing(open_tracks(path)) as tracks:
        any(tracks)
    if not is_input(path, Inputs()):
        raise PageError("Its name is not that of a recording. Correct its extension.")


def _take_in(folder: Folder, partial: Path, name: str, sha256: str) -> str:
    _check_content(partial)
    size = partial.stat().st_size
    for file in folder.transcripts() if _is_json(name) else folder.recordings():
        if file.size == size and not file.is_kept and folder.digest(file) == sha256:
            return file.id
    with lock_folder(folder.path):
        path = partial.rename(next(folder.free_paths(name)))
    sync_folder(folder.path)
    return folder.id_of(path)


async def receive(folder: Folder, name: str, body: AsyncIterator[bytes]) -> str:
    """Return the file's id. No file is replaced, and none is stored twice."""
    name = _UNSAFE.sub("_", name) or "_"
    if len(suffix := Path(name).suffix) > _LONGEST_SUFFIX:
        name, suffix = name.replace(".", "_"), ""
    partial = folder.own / f"{secrets.token_hex(8)}{_PARTIAL}{suffix}"
    digest = hashlib.sha256()
    try:
        with partial.open("xb") as file:
            async for chunk in body:
                digest.update(chunk)
                await asyncio.to_thread(file.write, chunk)
            file.flush()
            await asyncio.to_thread(os.fsync, file.fileno())
        sha256 = digest.hexdigest()
        return await asyncio.to_thread(_take_in, folder, partial, name, sha256)
    finally:
        partial.unlink(missing_ok=True)
