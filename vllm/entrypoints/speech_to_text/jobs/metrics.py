# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What `/metrics` says of jobs."""

from prometheus_client import Gauge, Histogram

# From a clip on an idle server to a day in the queue.
_BUCKETS = (0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400)


class JobMetrics:
    def __init__(self, model: str) -> None:
        def gauge(name: str, documentation: str) -> Gauge:
            return Gauge(
                f"vllm:transcription_{name}",
                documentation,
                ["model_name"],
                # All API servers read the same store.
                multiprocess_mode="livemostrecent",
            ).labels(model)

        def histogram(name: str, documentation: str) -> Histogram:
            name = f"vllm:transcription_{name}"
            made = Histogram(name, documentation, ["model_name"], buckets=_BUCKETS)
            return made.labels(model)

        self.gauges = {
            "queued": gauge("jobs_queued", "Jobs in the store that wait to start."),
            "in_progress": gauge("jobs_in_progress", "Jobs in the store that run."),
            "seconds_left": gauge("jobs_seconds_left", "Seconds of audio still to do."),
            "bytes": gauge("store_bytes", "What counts against the store's limit."),
        }
        """One for each figure of `JobQueue.measure`."""
        self.wait = histogram("job_wait_seconds", "How long a job waited to run.")
        self.run = histogram("job_run_seconds", "How long a run of a job took.")
