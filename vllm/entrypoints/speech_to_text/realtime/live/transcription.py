# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One client's audio, from packets to the events that it gives."""

from collections.abc import AsyncIterator, Iterator

from vllm.entrypoints.serve.exception_handling.error_response import (
    create_error_response,
)
from vllm.exceptions import VLLMValidationError
from vllm.logger import init_logger
from vllm.multimodal.media.audio_stream import AudioWarning

from ...segments.decoding.engine import Engine
from ...segments.live import LiveSessions, LiveWindow
from .audio import PacketDecoder
from .events import Event, make_event
from .items import ItemWriter
from .protocol import EventError
from .settings import SessionSettings

logger = init_logger(__name__)

# A large packet is decoded in pieces, as its samples take up to 12 times its size.
_PIECE_BYTES = 16384


class SocketAudio:
    """Holds a place in the cache's budget, from its making until `aclose`."""

    def __init__(self, live: LiveSessions, engine: Engine) -> None:
        self.has_audio = False
        self._engine = engine
        self._sample_rate = live.sample_rate
        self._cutter = live.make_cutter()
        self._format = ("audio/pcm", self._sample_rate)
        self._decoder = PacketDecoder("audio/pcm", self._sample_rate, self._sample_rate)
        self._windows: list[LiveWindow] = []
        self._transcribed_until = 0.0
        self._session = live.open(engine)
        self.items = ItemWriter(self._session)

    def configure(self, settings: SessionSettings) -> None:
        try:
            self._session.set_context(settings.prompt, ",".join(settings.keywords))
        except VLLMValidationError as error:
            raise EventError("invalid_value", str(error), error.parameter) from error
        self.items.detects_turns = settings.detects_turns
        if (format := (settings.encoding, settings.rate)) != self._format:
            self._windows += self._cutter.push(self._decoder.flush())
            self._format = format
            self._decoder = PacketDecoder(*format, self._sample_rate)

    async def append(self, packet: bytes) -> AsyncIterator[Event]:
        for start in range(0, len(packet), _PIECE_BYTES):
            self.has_audio = True
            samples = self._decoder.decode(packet[start : start + _PIECE_BYTES])
            self._windows += self._cutter.push(samples)
            async for event in self._transcribe():
                yield event

    async def flush(self) -> AsyncIterator[Event]:
        """Transcribe all the audio so far, and close the open segment."""
        self._windows += self._cutter.push(self._decoder.flush())
        self._windows += self._cutter.flush()
        async for event in self._transcribe():
            yield event
        for event in self.items.write(self._session.end_turn()):
            yield event

    async def clear(self) -> AsyncIterator[Event]:
        """Drop the audio that is in no window yet, and leave the item unfinished."""
        self._windows += self._cutter.push(self._decoder.flush())
        self._cutter.clear()
        async for event in self._transcribe():
            yield event
        self._transcribed_until = self._cutter.seconds
        for event in self.items.write(self._session.end_turn()):
            yield event
        for event in self.items.discard():
            yield event
        yield make_event("input_audio_buffer.cleared")

    def abandon(self, has_backlog: bool) -> Iterator[Event]:
        """Complete the words so far without the engine, and say where they stop."""
        yield from self.items.write(self._session.end_turn())
        if self.items.has_text:
            yield from self.items.complete()
        if has_backlog or self._cutter.seconds > self._transcribed_until + 1e-3:
            message = "The audio from here on was not transcribed."
            warning = AudioWarning("not_transcribed", message, self._transcribed_until)
            yield from self.items.write([warning])

    async def aclose(self) -> None:
        await self._session.aclose()

    async def _transcribe(self) -> AsyncIterator[Event]:
        while self._windows:
            window = self._windows.pop(0)
            try:
                results = await self._session.transcribe(window)
            except Exception as error:
                self._engine.check_running()
                logger.exception("A window of a live session failed.")
                cause = create_error_response(error).error.message
                message = f"This audio was not transcribed. {cause}".strip()
                results = [
                    AudioWarning("processing_error", message, window.start, window.end)
                ]
            self._transcribed_until = window.end
            for event in self.items.write(results):
                yield event
