# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribes a recording on a server: in one pass, in windows, or with a draft."""

import json
import time
from dataclasses import dataclass
from typing import Any

import openai

from vllm.entrypoints.speech_to_text.segments.options import MIN_WINDOW_S

from ..harness.audio import RATE, encode, sound
from .error_rates import Turn
from .recordings import Recording

ONE_PASS, WINDOWS, DRAFTS = "One pass", "Windows", "Drafts"
# From this length, a recording drafts its own transcript.
LONG_S = 60
_LONGEST_WINDOW_S = 300


@dataclass(frozen=True)
class Run:
    turns: list[Turn]
    is_whole: bool
    seconds: float
    windows: int
    steps: int
    drafted_itself: bool = False


# For each recording, the ways in which it was transcribed.
Runs = dict[Recording, dict[str, Run]]


class Endpoint:
    def __init__(self, url: str, api_key: str) -> None:
        self.client = openai.OpenAI(
            base_url=url.rstrip("/").removesuffix("/v1") + "/v1",
            api_key=api_key,
            max_retries=0,
            timeout=openai.Timeout(None, connect=10),
        )
        card = self.client.models.list().data[0].model_dump()
        self.model, self.checkpoint = card["id"], card["root"]
        self.context = card["max_model_len"]
        # A server's first request is slower than the rest.
        self.client.audio.transcriptions.create(
            model=self.model,
            file=("tone.wav", encode(sound(RATE))),
            extra_body={"max_completion_tokens": 16},
        )

    def _counters(self) -> list[float]:
        url = str(self.client.base_url.join("../metrics"))
        lines = self.client.get(url, cast_to=str).splitlines()
        return [
            sum(float(line.split()[-1]) for line in lines if line.startswith(name))
            for name in (
                "vllm:transcription_windows_total{",
                "vllm:iteration_tokens_total_count{",
                "vllm:transcription_drafted_seconds_total{",
            )
        ]

    def transcribe(self, recording: Recording, **fields: Any) -> Run:
        before, start = self._counters(), time.perf_counter()
        with recording.path.open("rb") as file:
            answer = self.client.audio.transcriptions.with_raw_response.create(
                model=self.model,
                file=(f"audio{recording.path.suffix}", file),
                response_format="diarized_json",
                extra_body=fields,
            ).http_response.json()
        seconds = time.perf_counter() - start
        windows, steps, drafted = (b - a for a, b in zip(before, self._counters()))
        return Run(
            [Turn(**segment) for segment in answer["segments"]],
            answer["finish_reason"] == "stop",
            seconds,
            round(windows),
            round(steps),
            drafted > 0,
        )


def run_plain(endpoint: Endpoint, recording: Recording) -> dict[str, Run]:
    """In one pass if the recording fits one, and in windows if it can be cut."""
    first = endpoint.transcribe(recording)
    if first.windows > 1:
        return {WINDOWS: first}
    length = min(max(recording.seconds / 2, MIN_WINDOW_S), _LONGEST_WINDOW_S)
    cut = endpoint.transcribe(recording, window_seconds=length)
    return {ONE_PASS: first, WINDOWS: cut} if cut.windows > 1 else {ONE_PASS: first}


def run_drafted(endpoint: Endpoint, recording: Recording, windows: Run) -> Run:
    """A recording too short to draft itself gets its windows' transcript."""
    if recording.seconds >= LONG_S:
        return endpoint.transcribe(recording)
    draft = {"segments": [turn.model_dump() for turn in windows.turns]}
    return endpoint.transcribe(recording, prediction=json.dumps(draft))
