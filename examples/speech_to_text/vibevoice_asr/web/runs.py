# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribes the folder's recordings, whether or not a tab is open.

Each run has a note in the folder until it ends. After a restart, those that still
have one begin again.
"""

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel, Field

from vllm.entrypoints.speech_to_text.command.arguments import get_speaker_fields
from vllm.entrypoints.speech_to_text.segments.formats.recording_file import (
    RecordingFile,
)
from vllm.entrypoints.speech_to_text.segments.saved import write_whole

from . import store
from .client import Client, NotLiveError, ServerError
from .draft import Draft
from .errors import PageError, explain
from .folder import Entry, Folder, summarize
from .tape import Tape
from .view import Json
from .voices import cut_named_clips

_AT_ONCE = 8


class RunOrder(BaseModel):
    id: str = ""
    """That of a recording, or of a transcript that is to be made again."""
    hotwords: str = ""
    max_speakers: int | None = Field(None, ge=1)
    recognize: bool = False
    """Whether to look for the people who have names in the folder."""


@dataclass
class Run:
    order: RunOrder
    tape: Tape | None
    draft: Draft = field(default_factory=Draft)
    is_waiting: bool = True
    is_live: bool = False
    source: tuple[Entry, RecordingFile] | None = None
    work: asyncio.Task[None] = field(init=False)

    @property
    def is_recording(self) -> bool:
        return self.tape is not None and not self.tape.has_ended.is_set()

    def describe(self, with_text: bool) -> Json:
        state = "waiting" if self.is_waiting else "transcribing"
        if self.tape:
            self.draft.duration = self.tape.seconds
        return {
            "state": "recording" if self.is_recording else state,
            "is_live": self.is_live,
            "done": self.draft.seconds_done,
            "duration": self.draft.duration,
            "transcript": self.draft.so_far() if with_text else None,
        }


class Runs:
    def __init__(self, client: Client, folder: Folder) -> None:
        self._client, self._folder = client, folder
        self.running: dict[str, Run] = {}
        self.failures: dict[str, str] = {}
        """Why the last run of an entry failed."""
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._tasks: set[asyncio.Task[None]] = set()

    def _note(self, id: str) -> Path:
        return self._folder.own / f"{hashlib.sha256(id.encode()).hexdigest()}.run"

    def resume(self) -> None:
        for note in sorted(self._folder.own.glob("*.run")):
            with suppress(ValueError):
                self.start(RunOrder.model_validate_json(note.read_bytes()))

    def start(self, order: RunOrder, tape: Tape | None = None) -> None:
        if order.id in self.running:
            return
        write_whole(self._note(order.id), order.model_dump_json())
        self.failures.pop(order.id, None)
        run = self.running[order.id] = Run(order, tape)
        work = self._caption(run, tape) if tape else self._transcribe(run)
        run.work = asyncio.create_task(work)
        self._tasks.add(task := asyncio.create_task(self._see_through(run)))
        task.add_done_callback(self._tasks.discard)

    def cancel(self, id: str) -> None:
        if (run := self.running.get(id)) and not run.is_recording:
            run.work.cancel()

    def _find_source(self, id: str) -> tuple[Entry, RecordingFile]:
        entry = self._folder.find(id)
        if not entry.recording:
            raise PageError("To transcribe it again, the page needs its recording.")
        summary = entry.transcript and summarize(entry.transcript)
        track = summary.recording.audio_track if summary and summary.recording else None
        return entry, self._folder.describe(entry.recording, track)

    async def _transcribe(self, run: Run) -> None:
        order = run.order
        async with self._places:
            run.is_waiting = False
            run.source = await asyncio.to_thread(self._find_source, order.id)
            entry, recording = run.source
            if entry.file.id != order.id:
                # The command has made its transcript while it waited.
                return
            fields = order.model_dump(include={"hotwords", "max_speakers"})
            fields["audio_track"] = recording.audio_track
            if order.recognize:
                clips = await asyncio.to_thread(cut_named_clips, self._folder)
                fields |= get_speaker_fields(clips)
            with recording.path.open("rb") as file:
                suffix = recording.path.suffix
                await self._client.transcribe(run.draft, file, suffix, fields)

    async def _caption(self, run: Run, tape: Tape) -> None:
        run.is_waiting, run.is_live = False, True
        try:
            hotwords = run.order.hotwords
            await self._client.caption(run.draft, tape.packets(), tape.rate, hotwords)
        except NotLiveError:
            run.is_live = False
            await tape.has_ended.wait()
            await self._transcribe(run)
        except ServerError as error:
            kept = "The recording is kept, to be transcribed later."
            raise ServerError(f"{error} {kept}") from error

    def _save(self, run: Run) -> Path:
        entry, recording = run.source or self._find_source(run.order.id)
        transcript = replace(run.draft.finish(), recording=recording)
        if run.tape and run.is_live:
            transcript = run.tape.time_words(transcript)
        if entry.transcript:
            is_finished = run.draft.ending is not None
            store.add_second(transcript, entry.transcript.path, supersedes=is_finished)
            return entry.transcript.path
        return store.add(transcript, self._folder.transcript_paths(entry.file))

    async def _see_through(self, run: Run) -> None:
        """Keep whatever the work has brought, however it ends."""
        id = run.order.id
        await asyncio.wait([run.work])
        if not run.work.cancelled() and (failure := run.work.exception()):
            self.failures[id] = explain(failure)
        if run.tape:
            await run.tape.has_ended.wait()
            run.draft.duration = run.tape.seconds
        try:
            if run.draft.is_worth_keeping:
                path = await asyncio.to_thread(self._save, run)
                if id in self.failures:
                    self.failures[self._folder.id_of(path)] = self.failures.pop(id)
            self._note(id).unlink(missing_ok=True)
        except Exception as error:
            self.failures[id] = f"The transcript was not saved. {explain(error)}"
        del self.running[id]
