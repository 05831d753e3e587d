# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Answers a client's events, one at a time. It knows nothing of the socket."""

import time
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pybase64

from vllm.lora.request import LoRARequest
from vllm.multimodal.media.audio_stream import AudioWarning
from vllm.utils import random_uuid

from ...segments.decoding.engine import Engine
from ...segments.live import LiveSessions
from .. import protocol as vllm_protocol
from ..serving import OpenAIServingRealtime
from .events import Event, error_event, make_event, warning_event
from .protocol import (
    MAX_QUOTED_CHARACTERS,
    Append,
    Clear,
    ClientEvent,
    Commit,
    EventError,
    SessionUpdate,
    VLLMSessionUpdate,
    is_vllm_event,
    parse_event,
    read_fields,
)
from .settings import VLLM_RATE, SessionSettings, is_openai_model, unused_fields
from .transcription import SocketAudio


class EventHandler:
    """The first valid event takes the session's place and settles its protocol.

    Only then is it known which adapter to run, and in what form to refuse.
    """

    def __init__(self, serving: OpenAIServingRealtime) -> None:
        self.uses_vllm_events = False
        self.last_audio_time = time.monotonic()
        self._serving = serving
        self._id = f"sess-{random_uuid()}"
        self._settings = SessionSettings(serving.models.model_name())
        self._lora_request: LoRARequest | None = None
        self._transcription: SocketAudio | None = None

    @property
    def _has_place(self) -> bool:
        return self._transcription is not None

    @property
    def _num_places(self) -> int:
        return LiveSessions.of(self._serving.engine_client).places.count

    async def start(self, query: Mapping[str, str]) -> Event:
        """`session.created`, with the fields of both protocols."""
        if query.get("intent", "transcription") != "transcription":
            message = "This model only transcribes: intent must be transcription."
            raise EventError("invalid_value", message, "intent")
        if name := query.get("model"):
            settings = self._settings.with_model(name)
            self._settings, self._lora_request = await self._find_model(settings)
        created = vllm_protocol.SessionCreated(id=self._id).model_dump()
        return make_event(**created, session=self._settings.describe(self._id))

    async def handle(self, message: str | bytes) -> AsyncIterator[Event]:
        fields: dict[str, Any] = {}
        try:
            fields = read_fields(message)
            self._check_protocol(fields)
            async for event in self._handle(parse_event(fields)):
                yield event
        except EventError as error:
            id = fields.get("event_id")
            id = id[:MAX_QUOTED_CHARACTERS] if isinstance(id, str) else None
            yield error_event(error.code, str(error), param=error.param, event_id=id)
            # The refusal has the form of its event, but it settles no protocol.
            self.uses_vllm_events &= self._has_place

    async def finish(self) -> AsyncIterator[Event]:
        """Transcribe what the client has left uncommitted."""
        if (transcription := self._transcription) is not None:
            async for event in transcription.flush():
                yield event
            if transcription.items.has_text:
                for event in transcription.items.complete():
                    yield event

    def abandon(self, has_backlog: bool) -> Iterator[Event]:
        if self._transcription is not None:
            yield from self._transcription.abandon(has_backlog)

    async def aclose(self) -> None:
        transcription, self._transcription = self._transcription, None
        if transcription is not None:
            await transcription.aclose()

    def _check_protocol(self, fields: dict[str, Any]) -> None:
        is_vllm = is_vllm_event(fields)
        if not is_vllm and "session" not in fields:
            return
        if not self._has_place:
            self.uses_vllm_events = is_vllm
        elif is_vllm != self.uses_vllm_events:
            used = "vLLM's" if self.uses_vllm_events else "OpenAI's"
            raise EventError(
                "invalid_event",
                f"This session uses {used} events. Its first event decides: "
                "a top-level `model` and `final` are vLLM's, `session` is OpenAI's.",
            )

    async def _handle(self, event: ClientEvent) -> AsyncIterator[Event]:
        if isinstance(event, SessionUpdate):
            await self._apply(self._settings.updated(event.session))
            yield make_event(
                "session.updated",
                session=self._settings.describe(self._id),
                unused_fields=unused_fields(event.session),
            )
        elif isinstance(event, VLLMSessionUpdate):
            settings = self._settings.with_model(event.model)
            if event.prompt is not None:
                settings = replace(settings, prompt=event.prompt)
            await self._apply(settings)
            unused = ["language"] * bool(event.language) + [*(event.model_extra or ())]
            if unused:
                names = ", ".join(unused)[:MAX_QUOTED_CHARACTERS]
                message = f"These fields have no effect: {names}."
                yield warning_event(AudioWarning("unused_fields", message))
        elif isinstance(event, Append):
            packet = _decode_base64(event.audio)
            transcription = self._transcription or await self._apply(self._settings)
            async for answer in transcription.append(packet):
                yield answer
            if packet:
                self.last_audio_time = time.monotonic()
        else:
            transcription = self._transcription or await self._apply(self._settings)
            if isinstance(event, Clear):
                async for answer in transcription.clear():
                    yield answer
            elif isinstance(event, Commit):
                if self.uses_vllm_events and not event.final:
                    return  # It only announces an utterance.
                async for answer in transcription.flush():
                    yield answer
                for answer in transcription.items.complete():
                    yield answer

    async def _find_model(
        self, settings: SessionSettings
    ) -> tuple[SessionSettings, LoRARequest | None]:
        """One of OpenAI's names, unless it is served, leaves the model as it is."""
        models, name = self._serving.models, settings.model
        is_served = models.is_base_model(name) or name in models.lora_requests
        if name == self._settings.model or (is_openai_model(name) and not is_served):
            return replace(settings, model=self._settings.model), self._lora_request
        request: Any = vllm_protocol.SessionUpdate(model=name)
        if (refusal := await self._serving._check_model(request)) is not None:
            raise EventError("model_not_found", refusal.error.message, "model")
        return settings, self._serving._maybe_get_adapters(request)

    async def _apply(self, settings: SessionSettings) -> SocketAudio:
        """Take on all of `settings`, or none."""
        settings, lora_request = await self._find_model(settings)
        if self.uses_vllm_events:
            settings = replace(settings, rate=VLLM_RATE, detects_turns=False)

        if self._transcription is not None and lora_request != self._lora_request:
            if self._transcription.has_audio:
                message = "The model cannot change once audio has been sent."
                raise EventError("invalid_value", message, "model")
            # The adapter is fixed when the place is taken, so take it again.
            self._transcription.configure(settings)
            await self.aclose()

        is_new = self._transcription is None
        transcription = self._transcription or self._open(lora_request)
        self._transcription = transcription
        try:
            transcription.configure(settings)
        except EventError:
            if is_new:
                await self.aclose()
            raise
        transcription.items.completes_long_items = not self.uses_vllm_events
        self._settings, self._lora_request = settings, lora_request
        return transcription

    def _open(self, lora_request: LoRARequest | None) -> SocketAudio:
        client = self._serving.engine_client
        engine = Engine.of(client, f"rt-{self._id}", lora_request=lora_request)
        return SocketAudio(LiveSessions.of(client), engine)


def _decode_base64(audio: str) -> bytes:
    try:
        return pybase64.b64decode(audio, validate=True)
    except ValueError as error:
        message = "Invalid audio data: it is not base64."
        raise EventError("invalid_audio", message, "audio") from error
