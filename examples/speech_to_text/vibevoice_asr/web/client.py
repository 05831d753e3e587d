# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Talks to the vLLM server. The key stays here, and never reaches the browser."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import httpx
import openai
import pybase64
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import InvalidStatus, WebSocketException

from vllm import envs
from vllm.utils.mem_constants import MiB_bytes

from .draft import Draft
from .errors import PageError

_WRONG_KEY = "The server refused the key. Start the page with the right --api-key."
_LIMIT = "vllm:transcription_max_file_bytes"


class ServerError(PageError):
    """The server refused, or did not answer."""


class NotLiveError(ServerError):
    """The server's model transcribes only whole recordings."""


class Client:
    def __init__(self, url: str, api_key: str, model: str | None = None) -> None:
        self._model = model
        self._root = url.rstrip("/").removesuffix("/v1")
        megabytes = envs.get_or_default("VLLM_MAX_AUDIO_CLIP_FILESIZE_MB", 2048)
        self._max_file_bytes = int(megabytes * MiB_bytes)
        self._openai = openai.AsyncOpenAI(
            base_url=f"{self._root}/v1",
            api_key=api_key,
            # A transcription may wait its turn for hours.
            timeout=openai.Timeout(None, connect=10),
            max_retries=0,
        )

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        """The libraries' own messages may quote the key, so none is passed on."""
        server = f"The server at {self._openai.base_url.netloc.decode()}"
        try:
            yield
        except openai.AuthenticationError:
            raise ServerError(_WRONG_KEY) from None
        except InvalidStatus as error:
            if error.response.status_code == 401:
                raise ServerError(_WRONG_KEY) from None
            raise NotLiveError from None
        except (
            openai.APIConnectionError,
            # Older releases of openai let this through when a stream breaks.
            httpx.TransportError,
            WebSocketException,
            OSError,
        ):
            raise ServerError(f"{server} does not answer.") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ServerError(f"{server} does not answer as vLLM does.") from None
        except openai.APIError as error:
            body = error.body if isinstance(error.body, dict) else {}
            status = getattr(error, "status_code", "an error")
            message = body.get("message") or f"{server} answered with {status}."
            raise ServerError(message) from None

    async def max_file_bytes(self) -> int:
        """The server's limit. While the server is away, files can still be added."""
        with suppress(ServerError), self._plain_errors():
            client = self._openai.with_options(timeout=3)
            metrics = await client.get(f"{self._root}/metrics", cast_to=str)
            for family in text_string_to_metric_families(metrics):
                if family.name == _LIMIT:
                    self._max_file_bytes = int(family.samples[0].value)
        return self._max_file_bytes

    async def transcribe(
        self, draft: Draft, file: BinaryIO, suffix: str, fields: dict[str, Any]
    ) -> None:
        """Fill `draft` from a file. Cancelling this frees the server."""
        with self._plain_errors():
            models = await self._openai.models.list(timeout=60)
            stream = await self._openai.audio.transcriptions.create(
                model=self._model or models.data[0].id,
                # Only the extension matters, and a name may not be valid Unicode.
                file=(f"audio{suffix}", file),
                stream=True,
                response_format="diarized_json",
                timestamp_granularities=["word"],
                include=["logprobs"],
                extra_body=fields,
            )
            async with stream:
                async for event in stream:
                    draft.add(event.to_dict(warnings=False))
        if draft.ending is None:
            raise ServerError("The server's answer broke off.")
        draft.ending["known_speaker_names"] = fields.get("known_speaker_names")

    async def caption(
        self, draft: Draft, packets: AsyncIterator[bytes], rate: int, hotwords: str
    ) -> None:
        """Fill `draft` from packets of PCM16, as they come."""
        settings = {
            "format": {"type": "audio/pcm", "rate": rate},
            "transcription": {"model": self._model, "keywords": hotwords.split(",")},
        }
        session: Any = {"type": "transcription", "audio": {"input": settings}}
        # If the server is behind, our pings wait behind our audio.
        options: Any = {"ping_timeout": None}
        connecting = self._openai.realtime.connect(websocket_connection_options=options)

        async def send() -> None:
            await connection.session.update(session=session)
            buffer = connection.input_audio_buffer
            async for packet in packets:
                await buffer.append(audio=pybase64.b64encode_as_string(packet))
            # Events are answered in order, so `cleared` follows the last word.
            await buffer.commit()
            await buffer.clear()

        with self._plain_errors():
            async with connecting as connection:
                sending = asyncio.create_task(send())
                try:
                    while draft.ending is None:
                        event = await connection.recv()
                        if event.type != "error":
                            draft.add(event.to_dict(warnings=False))
                        elif event.error.code == "model_not_live":
                            raise NotLiveError
                        else:
                            raise ServerError(event.error.message)
                finally:
                    # If sending failed, then so did receiving, which says why.
                    sending.cancel()
                    await asyncio.gather(sending, return_exceptions=True)
