# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Recognises the people who have names in the folder's transcripts."""

import asyncio
import io
from collections import Counter
from collections.abc import Collection

from vllm.entrypoints.speech_to_text.command.arguments import get_speaker_fields
from vllm.entrypoints.speech_to_text.segments.names import cut_clips

from .client import Client
from .draft import Draft
from .errors import PageError
from .folder import Entry, Folder, FolderFile, summarize


def list_names(file: FolderFile) -> Collection[str]:
    summary = summarize(file)
    return summary.names if summary and not file.is_kept else ()


def cut_named_clips(
    folder: Folder, without: FolderFile | None = None
) -> dict[str, bytes]:
    """A clip of each person who has a name, and whose recording is in reach."""
    files = [f for f in folder.transcripts() if list_names(f) and f != without]
    clips = cut_clips(
        (file.path, recording.path, list_names(file))
        for file in files
        if (recording := folder.find(file.id).recording)
    )
    if not clips:
        raise PageError(
            "There is no voice to recognise yet. Name someone who speaks alone for two "
            "seconds in another transcript that has its recording."
        )
    return clips


def _cut_own_clip(entry: Entry, speaker: str) -> bytes:
    if not entry.recording:
        raise PageError("To hear this voice, the page needs the recording.")
    if not (clips := cut_clips([(entry.file.path, entry.recording.path, [speaker])])):
        raise PageError("To be recognised, a person must speak alone for two seconds.")
    return clips[speaker]


async def recognize(
    client: Client, folder: Folder, entry: Entry, speaker: str
) -> str | None:
    """The name that the server gives to most of a clip of this speaker."""
    clip = await asyncio.to_thread(_cut_own_clip, entry, speaker)
    known = await asyncio.to_thread(cut_named_clips, folder, entry.transcript)
    draft, seconds = Draft(), Counter[str]()
    await client.transcribe(draft, io.BytesIO(clip), ".flac", get_speaker_fields(known))
    for segment in draft.segments:
        seconds[segment["speaker"]] += segment["end"] - segment["start"]
    return next((n for n in known if 2 * seconds[n] > seconds.total()), None)
