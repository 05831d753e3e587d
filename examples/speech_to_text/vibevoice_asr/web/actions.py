# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the page's buttons do.

Most return an update for the browser, which may have these fields:

- `run`, which is the same in all updates of one transcript, and that one's `name`
- the `transcript`, and whether it is `whole`
- the `seconds_done`, or else that it is `done`
- an `error` to show
"""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from pathlib import Path

import soundfile

from vllm.entrypoints.speech_to_text.segments.formats.recording_file import (
    RecordingFile,
)
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.multimodal.media.audio_stream import UnreadableAudioError

from .client import Client, ServerError
from .draft import Draft
from .editing import Json, to_browser
from .sound import write_playable

_UPDATE_INTERVAL_S = 0.25


def _finish(draft: Draft, recording: Path) -> Json:
    # A browser tells a file's name, and not its folder.
    file = replace(RecordingFile.of(recording), path=Path(recording.name))
    return to_browser(replace(draft.finish(), recording=file))


@dataclass
class Tab:
    """Each of the browser's tabs has one."""

    transcribing: asyncio.Task[None] | None = None


@dataclass
class Actions:
    client: Client
    folder: Path
    """For the sound that the browser plays."""

    async def transcribe(
        self, recording: str | None, hotwords: str, max_speakers: int, tab: Tab
    ) -> AsyncGenerator[Json, None]:
        run: Json = {"run": uuid.uuid4().hex}
        if recording is None:
            yield run | {"done": True, "error": "Drop a recording first, or record."}
            return
        path, draft = Path(recording), Draft()
        run["name"] = path.name
        tab.transcribing = task = asyncio.create_task(
            self.client.transcribe(draft, path, hotwords, max_speakers or None)
        )
        try:
            while not task.done():
                # The browser sees only an update that differs from the last.
                progress = {"seconds_done": draft.seconds_done, "time": time.time()}
                yield run | progress | {"transcript": draft.so_far()}
                await asyncio.wait([task], timeout=_UPDATE_INTERVAL_S)
        finally:
            task.cancel()
        try:
            if not task.cancelled():
                task.result()
        except ServerError as error:
            run["error"] = str(error)
        transcript = await asyncio.to_thread(_finish, draft, path)
        is_whole = draft.ending is not None
        yield run | {"done": True, "transcript": transcript, "whole": is_whole}

    async def cancel(self, tab: Tab) -> None:
        if tab.transcribing:
            tab.transcribing.cancel()

    def open(self, file: str) -> Json:
        path = Path(file)
        run = {"run": uuid.uuid4().hex, "name": path.name, "done": True}
        try:
            # The upload is a copy, so the recording's path does not start from it.
            transcript = to_browser(SavedTranscript.from_json(path.read_bytes()))
        except ValueError as error:
            return run | {"error": f"{path.name}: {error}"}
        return run | {"transcript": transcript, "whole": True, "saved": True}

    def prepare_sound(self, recording: str) -> Json:
        """The `url` and the `duration` of the recording's sound, or an `error`."""
        path, name = Path(recording), f"{uuid.uuid4().hex}.flac"
        try:
            duration = write_playable(path, self.folder / name)
        except (UnreadableAudioError, soundfile.SoundFileError) as error:
            return {"error": f"{path.name}: {error}"}
        return {"url": f"sound/{name}", "name": path.name, "duration": duration}
