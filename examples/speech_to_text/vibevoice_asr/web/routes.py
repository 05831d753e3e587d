# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The requests that the page's scripts make."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import pybase64
from fastapi import APIRouter, Body, Header, Query, Request, Response
from fastapi.responses import FileResponse

from vllm.entrypoints.speech_to_text.segments.edits.redaction import Redaction

from . import state, store, uploads, voices
from .client import Client
from .editing import ChooseRecording, Edit, Restore
from .errors import PageError
from .folder import Folder
from .microphone import Microphones
from .picture import open_video
from .runs import RunOrder, Runs
from .sound import Sounds
from .view import Json, show_matches

Text = Annotated[str, Body(embed=True)]


def make_router(
    client: Client, folder: Folder, runs: Runs, sounds: Sounds, note: str
) -> APIRouter:
    router, versions = APIRouter(prefix="/api"), store.Versions()
    router.add_api_websocket_route(
        "/microphone", Microphones(client, folder, runs).listen
    )

    def load(id: str) -> tuple[Path, bytes]:
        path = folder.find_transcript(id).path
        return path, path.read_bytes()

    @router.get("/state")
    async def get_state(id: str = "", version: str = "") -> Response:
        # Runs come first, so that one that has ended has its transcript in the list.
        answer: Json = {
            "runs": {key: run.describe(key == id) for key, run in runs.running.items()},
            "failures": dict(runs.failures),
            "note": note,
        }

        def finish() -> str:
            item = state.describe_entry(folder, id, version) if id else None
            return json.dumps(answer | state.describe_folder(folder) | {"item": item})

        return Response(await asyncio.to_thread(finish), media_type="application/json")

    @router.get("/room")
    async def check_room(name: str, size: int) -> None:
        """A browser that is refused in mid-upload does not show the answer."""
        uploads.check_size(name, size, await client.max_file_bytes())

    @router.post("/files")
    async def upload(
        name: str, content_length: Annotated[int, Header()], request: Request
    ) -> Json:
        if "transfer-encoding" in request.headers:
            raise PageError("An upload must say how large it is.")
        await check_room(name, content_length)
        return {"id": await uploads.receive(folder, name, request.stream())}

    @router.post("/transcribe")
    async def transcribe(order: RunOrder) -> None:
        await asyncio.to_thread(folder.find, order.id)
        runs.start(order)

    @router.post("/cancel")
    async def cancel(id: Text) -> None:
        runs.cancel(id)

    @router.post("/edit")
    def edit(id: Text, version: Text, edit: Annotated[Edit, Body()]) -> Json:
        path = folder.find_transcript(id).path
        if isinstance(edit, Restore):
            version = versions.restore(path, version, edit.to)
        elif isinstance(edit, ChooseRecording):
            chosen = folder.describe(folder.find_recording(edit.recording))
            version = versions.edit(
                path, version, lambda old: replace(old, recording=chosen)
            )
        else:
            version = versions.edit(path, version, edit.apply)
        runs.failures.pop(id, None)
        return {"version": version}

    @router.post("/find")
    def find(id: Text, phrase: Text, match_case: Annotated[bool, Body()]) -> Json:
        _, content = load(id)
        matches = show_matches(store.parse(content), phrase, match_case)
        return {"version": store.version_of(content), "matches": matches}

    @router.post("/recognize")
    async def recognize(id: Text, speaker: Text) -> Json:
        entry = await asyncio.to_thread(folder.find, id)
        return {"name": await voices.recognize(client, folder, entry, speaker)}

    @router.post("/export")
    def export(
        id: Text, format: Text, names: Annotated[str | None, Body()] = None
    ) -> Json:
        """`names` lists those to take out, as the file of `--redact` does."""
        path, content = load(id)
        transcript = store.parse(content)
        stem, answer = path.stem.encode(errors="replace").decode(), {}
        if names is not None:
            redaction = Redaction.parse(names)
            transcript, report = transcript.redact(redaction)
            stem = redaction.file_name(stem)
            answer = {"found": report.found, "similar": report.similar}
        data = pybase64.b64encode_as_string(transcript.to_bytes(format, title=stem))
        return answer | {"name": f"{stem}.{format}", "data": data}

    @router.get("/prepare")
    def prepare(id: str, track: int | None = None) -> Json:
        sounds.prepare(recording := folder.find_recording(id), track)
        return {"has_picture": open_video(recording) is not None}

    @router.get("/sound")
    def get_sound(id: str, track: int | None = None) -> Response:
        path = sounds.prepare(folder.find_recording(id), track)
        return FileResponse(path, media_type="audio/flac")

    @router.get("/picture")
    def get_picture(id: str, at: Annotated[float, Query(ge=0, lt=1e7)]) -> Response:
        if not (video := open_video(folder.find_recording(id))):
            raise PageError("This recording has no picture.")
        return Response(video.jpeg_at(at), media_type="image/jpeg")

    return router
