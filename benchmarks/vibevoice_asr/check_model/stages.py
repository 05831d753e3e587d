# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Takes the measurements, with one copy of the weights in memory at a time."""

import secrets
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from ..harness.server import serve
from .agreement import Excerpt, answer_excerpt, compare
from .checks import DRAFTING, PLAIN, TRANSFORMERS, Measurements
from .recordings import Recording
from .runs import DRAFTS, ONE_PASS, WINDOWS, Endpoint, run_drafted, run_plain

_DRAFTS_FLAG = '--speculative-config={"method": "prediction"}'


@contextmanager
def _stage(measured: Measurements, name: str) -> Iterator[None]:
    """An error ends only its stage, so that the report still has the others."""
    tqdm.write(f"Starting {name}.")
    try:
        yield
    except Exception as error:
        traceback.print_exception(error)
        # A server that fails to start gives its log, with the cause on the last line.
        cause = str(error).strip().rpartition("\n")[2]
        measured.unfinished[name] = f"{type(error).__name__}: {cause}"


@contextmanager
def _own_server(folder: Path, *flags: str) -> Iterator[Endpoint]:
    # This key replaces any that the environment holds for other servers.
    key = secrets.token_hex()
    with serve(folder, *flags, env={"VLLM_API_KEY": key}) as server:
        yield Endpoint(server.url, key)


def measure_checkpoint(
    folder: Path, dtype: str, flags: Sequence[str], recordings: Sequence[Recording]
) -> Measurements:
    measured, flags = Measurements(), [*flags, f"--dtype={dtype}"]
    excerpts: list[Excerpt] = []
    with _stage(measured, PLAIN), _own_server(folder, *flags) as endpoint:
        measured.facts["Context"] = f"{endpoint.context} tokens"
        for recording in tqdm(recordings, unit="recording"):
            ways = measured.runs[recording] = run_plain(endpoint, recording)
            windows = 1 if ONE_PASS in ways else ways[WINDOWS].windows
            excerpts.append(answer_excerpt(endpoint, recording, windows))

    both = {ONE_PASS, WINDOWS}
    if cut := {r: ways for r, ways in measured.runs.items() if ways.keys() == both}:
        with (
            _stage(measured, DRAFTING),
            _own_server(folder, *flags, _DRAFTS_FLAG) as endpoint,
        ):
            measured.facts["Context with drafts"] = f"{endpoint.context} tokens"
            for recording, ways in tqdm(cut.items(), unit="recording"):
                run = run_drafted(endpoint, recording, ways[WINDOWS])
                # Drafts take memory, so a pass that only just fitted may now be cut.
                if run.windows == 1:
                    ways[DRAFTS] = run

    # This process keeps its memory on the GPU, so its own stage comes last.
    if excerpts:
        with _stage(measured, TRANSFORMERS):
            comparisons = compare(folder, dtype, excerpts)
            for comparison in tqdm(comparisons, total=len(excerpts), unit="recording"):
                measured.comparisons.append(comparison)
    return measured


def measure_server(endpoint: Endpoint, recordings: Sequence[Recording]) -> Measurements:
    """A running server holds the GPU, so nothing else can load the weights."""
    cause = "It needs the GPU to itself, and so a checkpoint in place of a URL."
    measured = Measurements(unfinished=dict.fromkeys([DRAFTING, TRANSFORMERS], cause))
    measured.facts["Model"] = f"{endpoint.checkpoint}, on a running server"
    measured.facts["Context"] = f"{endpoint.context} tokens"
    with _stage(measured, PLAIN):
        for recording in tqdm(recordings, unit="recording"):
            measured.runs[recording] = run_plain(endpoint, recording)
    return measured
