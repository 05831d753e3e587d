# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Short clips at once. The decoder is small, so this compares the served encoders."""

from functools import partial

import numpy as np

from . import report
from .contenders import Served
from .harness.checkpoints import SMALL_DECODER
from .rounds import Sample, Setup, take_turns

_LENGTHS_S = np.random.default_rng(0).permutation(np.linspace(2, 10, 16))


def _time_clips(setup: Setup, served: Served) -> Sample:
    audios = [setup.unseen(seconds) for seconds in _LENGTHS_S]
    served.take_encoder_seconds()
    timings = served.time_together(audios)
    start = min(timing.start for timing in timings)
    return {
        "seconds": max(timing.start + timing.tokens[-1] for timing in timings) - start,
        "encoder s": served.take_encoder_seconds(),
    }


def compare(setup: Setup) -> None:
    setup.save_model({}, SMALL_DECODER)
    servers = {"ours": setup.serve(beside=1), "backend": setup.serve_back_end(beside=1)}
    for served in servers.values():
        served.time_together([setup.unseen(2), setup.unseen(3)])
    contenders = {k: partial(_time_clips, setup, v) for k, v in servers.items()}
    for results in take_turns(contenders, setup.args.repeats):
        rows: list[report.Row] = [
            {
                "case": f"{len(_LENGTHS_S)} clips",
                "contender": name,
                **own,
                "time / ours": own["seconds"].over(results["ours"]["seconds"]),
            }
            for name, own in results.items()
        ]
        setup.write(rows, ["seconds", "encoder s"], audio_s=float(_LENGTHS_S.sum()))
