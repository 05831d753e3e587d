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
from .harness.checkpoints import SMALL_DECODER
from .rounds import Sample, Setup, take_turns
from .watch import longest_stall
from .windows import write_minutes

_ENCODER = {"num_filters": 8, "depths": [1] * 7}
_CONTEXT = 65536
_DECODER = {
    **SMALL_DECODER,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": _CONTEXT,
}
_WINDOWS = "vllm:transcription_windows_total"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("stall").add_argument
    add("--stall-minutes", type=int, nargs="+", default=[5, 60])


def _time_stall(setup: Setup, served: Served, minutes: int) -> Sample:
    server = served.server
    path = write_minutes(setup.folder / "recording.wav", minutes, next(setup.seeds))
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
    setup.save_model(_ENCODER, _DECODER)
    served = setup.serve(f"--max-model-len={_CONTEXT}")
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
        setup.write(rows, ["longest stall s", "first token s"])
