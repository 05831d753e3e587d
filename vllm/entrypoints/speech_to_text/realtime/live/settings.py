# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A session's settings: each field is honoured, refused or named as unused."""

from dataclasses import dataclass, replace
from typing import Any, Self

from ...segments.server.request import OPENAI_MODELS
from .audio import Encoding
from .protocol import AudioFormat, AudioInput, EventError, Session

_INPUT = "session.audio.input"
_RATES = {"audio/pcm": 24000, "audio/pcmu": 8000, "audio/pcma": 8000}
_PCM_RATES = range(8000, 192_001)
VLLM_RATE = 16000

# OpenAI has no turn detection for these models, so clients commit and leave it on.
_OPENAI_MODELS_WITHOUT_TURNS = ("gpt-live-transcribe", "gpt-realtime-whisper")


def is_openai_model(name: str) -> bool:
    return name.startswith(OPENAI_MODELS)


@dataclass(frozen=True)
class SessionSettings:
    model: str
    encoding: Encoding = "audio/pcm"
    rate: int = _RATES["audio/pcm"]
    prompt: str = ""
    keywords: tuple[str, ...] = ()
    detects_turns: bool = True

    def with_model(self, name: str) -> Self:
        has_turns = not name.startswith(_OPENAI_MODELS_WITHOUT_TURNS)
        return replace(self, model=name, detects_turns=self.detects_turns and has_turns)

    def _with_format(self, format: AudioFormat) -> Self:
        rate = _RATES[format.type] if format.rate is None else format.rate
        if rate not in (_PCM_RATES if format.type == "audio/pcm" else [8000]):
            message = "The rate must be 8000 for G.711, and 8000 to 192000 for PCM."
            raise EventError("invalid_value", message, f"{_INPUT}.format.rate")
        return replace(self, encoding=format.type, rate=rate)

    def updated(self, session: Session) -> Self:
        """A field that is left out keeps its value, and null clears it."""
        if session.include:
            message = "This model gives no logprobs here."
            raise EventError("invalid_value", message, "session.include")

        settings, audio = self, _audio_input(session)
        if audio.format is not None:
            settings = settings._with_format(audio.format)
        if (hints := audio.transcription) is not None:
            if hints.model:
                settings = settings.with_model(hints.model)
            if "prompt" in hints.model_fields_set:
                settings = replace(settings, prompt=hints.prompt or "")
            if "keywords" in hints.model_fields_set:
                keywords = filter(None, map(str.strip, hints.keywords or ()))
                settings = replace(settings, keywords=tuple(keywords))
        elif "transcription" in audio.model_fields_set:
            message = "Transcription cannot be turned off."
            raise EventError("invalid_value", message, f"{_INPUT}.transcription")
        if "turn_detection" in audio.model_fields_set:
            settings = replace(settings, detects_turns=audio.turn_detection is not None)
        return settings

    def describe(self, session_id: str) -> dict[str, Any]:
        """OpenAI's session object, with what really applies."""
        format: dict[str, Any] = {"type": self.encoding}
        if self.encoding == "audio/pcm":
            format["rate"] = self.rate
        audio = {
            "format": format,
            "transcription": {
                "model": self.model,
                "prompt": self.prompt,
                "keywords": self.keywords,
                "language": None,
            },
            "turn_detection": {"type": "server_vad"} if self.detects_turns else None,
            "noise_reduction": None,
        }
        return {
            "type": "transcription",
            "object": "realtime.transcription_session",
            "id": session_id,
            "audio": {"input": audio},
        }


def _audio_input(session: Session) -> AudioInput:
    return (session.audio and session.audio.input) or AudioInput()


def unused_fields(session: Session) -> list[str]:
    """Fields with no effect, which clients send unasked and die if they are refused."""
    audio = _audio_input(session)
    unused = ["noise_reduction"] if audio.noise_reduction is not None else []
    if (hints := audio.transcription) is not None:
        names = ("language", "languages", "delay")
        unused += [f"transcription.{name}" for name in names if getattr(hints, name)]
    if (turns := audio.turn_detection) is not None:
        names_set = turns.model_dump(exclude_defaults=True)
        unused += [f"turn_detection.{name}" for name in names_set]
    return [f"{_INPUT}.{name}" for name in unused]
