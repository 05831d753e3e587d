# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A transcript that is still being written."""

from dataclasses import dataclass, field

from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.entrypoints.speech_to_text.segments.transcript.segment import GAP_TEXT
from vllm.entrypoints.speech_to_text.segments.transcript.words import spoken_length

from .view import Json

# The pace of ordinary speech, for words that have no times yet.
_LETTER_S = 0.07
_UNFINISHED = "The transcription stopped here. The rest was not transcribed."


@dataclass
class Draft:
    """Collects a server's events. It can be kept at any moment, and says if it is
    not whole."""

    duration: float = 0.0
    segments: list[Json] = field(default_factory=list)
    warnings: list[Json] = field(default_factory=list)
    ending: Json | None = None
    """What the server says once it is done."""
    _open: Json | None = None
    """The segment whose words are arriving."""

    @property
    def seconds_done(self) -> float:
        return max((segment["end"] for segment in self.segments), default=0.0)

    @property
    def is_worth_keeping(self) -> bool:
        segments = self.so_far()["segments"]
        return self.ending is not None or any(not s.get("is_gap") for s in segments)

    def add(self, event: Json) -> None:
        """Take an event of a file's stream, or of a live session."""
        self.duration = event.get("duration", self.duration)
        match event["type"].rpartition(".")[2]:
            case "delta":
                # Only a live session gives the start and the speaker this early.
                self._open = self._open or {
                    "start": event.get("start", self.seconds_done),
                    "speaker": event.get("speaker"),
                    "text": "",
                }
                self._open["text"] += event["delta"]
            case "segment":
                self._open = None
                keys = ("start", "end", "speaker", "text")
                self.segments.append({key: event[key] for key in keys})
                self.segments[-1]["is_gap"] = bool(GAP_TEXT.fullmatch(event["text"]))
            case "failed":
                warning = {key: event["error"][key] for key in ("code", "message")}
                warning |= {key: event.get(key) for key in ("start", "end")}
                self.warnings.append(warning)
            case "done":
                self.ending = event | {"usage": {}}
            case "cleared":
                self.ending = {"finish_reason": "length" if self.warnings else "stop"}

    def so_far(self) -> Json:
        """The transcript for the browser. Its segments have no words yet."""
        segments, warnings = list(self.segments), list(self.warnings)
        done = self.seconds_done
        if self._open and (text := self._open["text"].strip()):
            start = self._open["start"]
            end = min(start + spoken_length(text) * _LETTER_S, self.duration)
            done = round(max(start, end), 3)
            segments.append(self._open | {"text": text, "end": done})
        if self.ending is None:
            warnings.append({"code": "stopped", "message": _UNFINISHED, "start": done})
        return {
            "duration": self.duration,
            "segments": segments,
            "known_speaker_names": [],
            "finish_reason": "length",
            "warnings": warnings,
        }

    def finish(self) -> SavedTranscript:
        answer = self.so_far() | (self.ending or {})
        segments = [
            {name: segment[name] for name in segment if name != "is_gap"}
            for segment in answer["segments"]
        ]
        return SavedTranscript.from_dict(answer | {"segments": segments})
