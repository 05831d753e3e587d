# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Runs `vllm serve` as a child process, for tests, benchmarks and the demo."""

import contextlib
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import openai
import regex as re

# On a CPU: a small cache instead of most of the memory, and no pinning, which would
# put every server on the same cores. A GPU server does not read these.
CPU_ENV = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
# For a small checkpoint: quick to start, and several fit on one GPU.
SMALL = ("--enforce-eager", "--gpu-memory-utilization=0.15")
# Shared, because each new HTTP client would load the system's certificates.
_TLS = ssl.create_default_context()


def encoder_cache_flag(role: str, folder: str | Path) -> str:
    """Servers with the same folder share their audio embeddings through it."""
    config = {
        "ec_connector": "ECExampleConnector",
        "ec_role": role,
        "ec_connector_extra_config": {"shared_storage_path": str(folder)},
    }
    return f"--ec-transfer-config={json.dumps(config)}"


@dataclass
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log_path: Path

    @property
    def client(self) -> openai.OpenAI:
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key="none",
            max_retries=0,
            timeout=None,
            http_client=openai.DefaultHttpxClient(verify=_TLS),
        )

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def is_healthy(self) -> bool:
        try:
            return httpx.get(f"{self.url}/health", timeout=30, verify=_TLS).is_success
        except httpx.TransportError:
            return False

    def metric(self, name: str) -> float:
        """The sum of a Prometheus metric over its labels."""
        lines = httpx.get(f"{self.url}/metrics", verify=_TLS).text.splitlines()
        return sum(float(x.split()[-1]) for x in lines if x.startswith(name + "{"))

    def call_worker(self, method: str) -> list[Any]:
        """Each worker's result. The server needs `VLLM_SERVER_DEV_MODE=1`."""
        url, body = f"{self.url}/collective_rpc", {"method": method}
        response = httpx.post(url, json=body, timeout=None, verify=_TLS)
        return list(response.raise_for_status().json()["results"])


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ask the server to stop, then end whatever is left of its process group."""
    try:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(20)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _failure(log: str) -> str:
    """The end of the log, and then the cause, which is often far above it."""
    # A warning may quote an error that has not happened.
    errors = re.sub(r"(?m)^.*\bWARNING\b.*", "", log)
    cause = re.search(r"\b(?:\w*Error|\w*Exception|error): .*", errors)
    return f"{log[-3000:]}\nvllm serve failed. {cause[0] if cause else ''}"


@contextlib.contextmanager
def serve(
    model: str | Path, *flags: str | Path, env: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """Yield a healthy server on a loopback port, and stop it on any way out."""
    port = _free_port()
    vllm = Path(sys.executable).with_name("vllm")
    address = ["--host", "127.0.0.1", "--port", str(port)]
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        process = subprocess.Popen(
            [vllm, "serve", model, *address, *flags],
            env={**CPU_ENV, "VLLM_NO_USAGE_STATS": "1", **os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        server = Server(f"http://127.0.0.1:{port}", process, Path(log.name))
        try:
            while not server.is_healthy():
                if process.poll() is not None:
                    raise RuntimeError(_failure(server.log))
                time.sleep(0.25)
            yield server
        finally:
            _stop(process)
