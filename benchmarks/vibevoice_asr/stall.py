# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Another stream's longest wait for a token while a recording is read in one pass.

The encoders are cut down until an hour takes about a minute on two cores, and the
decoder is so small that the wait is theirs.
"""

import argparse
import time
from functools import partial

from . import report
from .contenders import Served
from .harness.sized import TINY_DECODER
from .long_audio import write_minutes
from .rounds import Sample, Setup, take_turns
from .watch import longest_stall

_ENCODER = {"num_filters": 8, "depths": [1] * 7}
_WINDOWS = "vllm:transcription_windows_total"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("stall").add_argument
    add("--stall-minutes", type=int, nargs="+", default=[5, 60])


def _time_stall(setup: Setup, served: Served, minutes: int) -> Sample:
    server = served.server
    write_minutes(path := setup.folder / "recording.wav", minutes, next(setup.seeds))
    served.take_encoder_seconds()
    windows = server.metric(_WINDOWS)
    with path.open("rb") as file, longest_stall(server, served.model) as stall:
        start = time.perf_counter()
        server.client.audio.transcriptions.create(
            model=served.model, file=file, extra_body={"max_completion_tokens": 1}
        )
        seconds = time.perf_counter() - start
    if server.metric(_WINDOWS) != windows + 1:
        raise RuntimeError(f"The server did not take {minutes} minutes in one pass.")
    return {
        "longest stall s": stall.value,
        "first token s": seconds,
        "encoder s": served.take_encoder_seconds(),
    }


def compare(setup: Setup) -> None:
    setup.save_model(_ENCODER, TINY_DECODER)
    served = setup.serve("--max-model-len=131072")
    _time_stall(setup, served, 1)
    lengths = {
        f"{minutes} min": partial(_time_stall, setup, served, minutes)
        for minutes in setup.args.stall_minutes
    }
    for results in take_turns(lengths, setup.args.repeats):
        first, beside_first = next(iter(results.items()))
        rows: list[report.Row] = [
            {
                "case": case,
                "contender": "ours",
                **own,
                f"stall / beside {first}": own["longest stall s"].over(
                    beside_first["longest stall s"]
                ),
            }
            for case, own in results.items()
        ]
        setup.write(rows, ["longest stall s", "first token s"], ["contender"])
