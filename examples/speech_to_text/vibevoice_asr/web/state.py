# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a tab asks for again and again: the folder's list, and the open entry."""

import os

from . import store
from .errors import EXPECTED, explain
from .folder import Entry, Folder, FolderFile, Summary, summarize
from .view import Json, show
from .voices import list_names


def _summarize(entry: Entry) -> Summary:
    return (entry.transcript and summarize(entry.transcript)) or Summary()


def _list_entry(entry: Entry) -> Json:
    summary = _summarize(entry)
    return {
        "id": entry.file.id,
        "name": entry.file.name,
        "has_transcript": entry.transcript is not None,
        "recording": entry.recording and entry.recording.name,
        "duration": summary.duration,
        "is_whole": summary.is_whole,
        "is_broken": summary.is_broken,
        "is_kept": entry.file.is_kept,
    }


def _describe_recording(file: FolderFile, summary: Summary) -> Json:
    track = summary.recording and summary.recording.audio_track
    return {"id": file.id, "name": file.name, "stamp": file.stamp, "track": track}


def _explain_absence(folder: Folder, summary: Summary) -> str:
    if not (said := summary.recording):
        return "To listen, add this transcript's recording."
    name = os.fsencode(said.path.name).decode(errors="replace")
    if any(file.path == said.path for file in folder.recordings()):
        return f"{name} is no longer the recording that this transcript was made from."
    return (
        f"Its recording, {name}, is not in the page's folder. To listen, add it here, "
        "or start the page with --recordings and the folder that holds it."
    )


def describe_entry(folder: Folder, id: str, version: str) -> Json:
    """The transcript is left out if it has `version`, which the tab has already."""
    item: Json = {"id": id}
    try:
        entry = folder.find(id)
        summary = _summarize(entry)
        item = {"id": entry.file.id, "name": entry.file.name}
        if entry.recording:
            item["recording"] = _describe_recording(entry.recording, summary)
        else:
            item["names_recording"] = summary.recording is not None
            item["absence"] = _explain_absence(folder, summary)
        if entry.transcript:
            content = entry.transcript.path.read_bytes()
            if (now := store.version_of(content)) != version:
                item["transcript"] = show(store.parse(content))
            item["version"] = now
    except EXPECTED as error:
        item["error"] = explain(error)
    return item


def describe_folder(folder: Folder) -> Json:
    entries = folder.entries()
    names = {name for e in entries if e.transcript for name in list_names(e.transcript)}
    return {
        "folder": os.fsencode(folder.path).decode(errors="replace"),
        "key": folder.key,
        "entries": list(map(_list_entry, entries)),
        "recordings": [{"id": f.id, "name": f.name} for f in folder.recordings()],
        "names": sorted(names),
    }
