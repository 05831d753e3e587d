# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What `/metrics` says of transcriptions."""

from functools import cache
from typing import Any, NamedTuple

from prometheus_client import Counter, Gauge


class TranscriptionMetrics(NamedTuple):
    audio_seconds: Counter
    windows: Counter
    loop_retries: Counter
    linking_seconds: Counter
    finished: Counter
    waiting: Gauge
    live_windows: Counter
    sessions: Gauge
    max_file_bytes: Gauge


@cache
def get_metrics() -> TranscriptionMetrics:
    """Made on first use: the engine drops earlier `vllm:` metrics as it starts."""

    def counter(name: str, documentation: str, *labels: str) -> Counter:
        labels = ("model_name", *labels)
        return Counter(f"vllm:transcription_{name}", documentation, labels)

    def gauge(name: str, documentation: str, mode: Any = "livesum") -> Gauge:
        name = f"vllm:transcription_{name}"
        return Gauge(name, documentation, ["model_name"], multiprocess_mode=mode)

    return TranscriptionMetrics(
        counter("audio_seconds", "Seconds of audio transcribed, over all channels."),
        counter("windows", "Windows transcribed. One pass is one window."),
        counter("loop_retries", "Times that decoding was retried after a loop."),
        counter("linking_seconds", "Seconds of audio that the voice model heard."),
        counter("finished", "Transcriptions that have ended.", "finished_reason"),
        gauge(
            "uploads_waiting",
            "Uploads that wait for room under VLLM_MAX_AUDIO_INFLIGHT_S.",
        ),
        counter("live_windows", "Windows that live sessions have transcribed."),
        gauge("live_sessions", "Live sessions that hold a place in the KV cache."),
        gauge("max_file_bytes", "The size of the largest upload allowed.", "max"),
    )
