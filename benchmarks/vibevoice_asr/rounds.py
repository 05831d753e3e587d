# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the serving benchmark's parts share: a model that fits, servers, and turns."""

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from . import report
from .contenders import Served
from .harness import checkpoints
from .harness.audio import RATE, sound
from .harness.encoder_timer import EncoderTimer
from .harness.server import serve
from .harness.sized import REAL_LAYERS, SizedModel, real_width
from .measure import DEVICE
from .report import Spread
from .standalone import encoder_module

GPU = torch.cuda.is_available()
THREADS = int(os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0)))
# BF16 where the device multiplies it natively, and otherwise float32.
NATIVE_DTYPE = encoder_module.TiledAudioTower.dtype_for(torch.bfloat16, DEVICE.type)

_PATHS = str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")
# With these, a server can load a worker extension of ours, and lets us call it.
SERVER_ENV = {
    "PYTHONPATH": os.pathsep.join(filter(None, _PATHS)),
    "VLLM_SERVER_DEV_MODE": "1",
}
if not GPU:
    # Every contender gets every core. An engine with its worker in another process
    # would spin on one of them.
    SERVER_ENV["OMP_NUM_THREADS"] = str(THREADS)
    SERVER_ENV["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

# A server's processes and its KV cache, without the weights.
_CONTENDER_BYTES = 2.5e9
# The activations of whichever contender is at work.
_WORK_BYTES = 2e9
# Transformers encodes a minute at a time. On a CPU it is faster in shorter pieces.
_PEER_CHUNK_S = 60 if GPU else 10

Sample = Mapping[str, float]
Results = dict[str, dict[str, Spread]]


def deepest(
    memory: float, dtypes: Sequence[torch.dtype], encoder: dict[str, Any]
) -> int:
    """The most layers with which a contender of each dtype fits in `memory` at once."""
    one, two = (SizedModel(encoder, real_width(n)).count() for n in (1, 2))
    room = memory - _WORK_BYTES - len(dtypes) * _CONTENDER_BYTES
    weights = room / sum(dtype.itemsize for dtype in dtypes)
    if weights < one:
        raise ValueError(
            f"{len(dtypes)} contenders of real width do not fit in "
            f"{memory / 1e9:.1f} GB. Choose fewer, or give --layers."
        )
    return min(REAL_LAYERS, 1 + int((weights - one) / (two - one)))


def take_turns(
    contenders: Mapping[str, Callable[[], Sample]],
    repeats: int,
    once: Collection[str] = (),
) -> Iterator[Results]:
    """After each round, all that has been measured. `once` run in the first alone.

    Every other round goes backwards, so that a steady drift favours nobody.
    """
    samples: dict[str, dict[str, list[float]]] = {
        name: defaultdict(list) for name in contenders
    }
    for repeat in range(repeats):
        for name in list(contenders)[:: -1 if repeat % 2 else 1]:
            if repeat and name in once:
                continue
            sample = contenders[name]()
            figures = ", ".join(f"{key} {value:.4g}" for key, value in sample.items())
            print(f"Round {repeat + 1}, {name}: {figures}", file=sys.stderr)
            for key, value in sample.items():
                samples[name][key].append(value)
        yield {
            name: {key: Spread(values) for key, values in own.items()}
            for name, own in samples.items()
        }


class Setup(ExitStack):
    """One part's checkpoint and servers, which all stay up until it ends."""

    def __init__(self, part: str, args: argparse.Namespace, flags: list[str]) -> None:
        super().__init__()
        self.args = args
        self.peer_dtype: torch.dtype = getattr(torch, args.dtype)
        self.seeds = count()
        self._part, self._flags = part, flags
        self._table = ""
        self.callback(lambda: print(self._table))
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.checkpoint = str(self.folder / "model")

    def unseen(self, seconds: float) -> np.ndarray:
        """No audio comes twice, so that no cache has anything to give."""
        return sound(round(seconds * RATE), next(self.seeds))

    def real_width(
        self, dtypes: Sequence[torch.dtype], encoder: dict[str, Any]
    ) -> dict[str, Any]:
        """The decoder for contenders of these dtypes."""
        if self.args.small:
            return checkpoints.SMALL_DECODER
        if GPU:
            memory = torch.accelerator.get_memory_info()[0]
        else:
            memory = psutil.virtual_memory().available
        return real_width(self.args.layers or deepest(memory, dtypes, encoder))

    def save_model(
        self, encoder: dict[str, Any], decoder: dict[str, Any], dummy: bool = False
    ) -> SizedModel:
        """With `dummy`, each server draws the weights, and none go to the disk."""
        if self.args.small:
            encoder = checkpoints.SMALL_ENCODER
        self._model = model = SizedModel(encoder, decoder)
        model.config.acoustic_tokenizer_chunk_size = _PEER_CHUNK_S * RATE
        print(f"{self._part}: {model}", file=sys.stderr)
        if dummy:
            self._flags = ["--load-format=dummy", *self._flags]
        (model.save_config if dummy else model.save)(Path(self.checkpoint))
        return model

    def serve(
        self, *flags: str, env: Mapping[str, str] | None = None, beside: int = 0
    ) -> Served:
        """Start a server, which shares the device with `beside` other contenders."""
        timer = f"{EncoderTimer.__module__}.{EncoderTimer.__name__}"
        common = [f"--worker-extension-cls={timer}", "--max-model-len=8192"]
        if GPU:
            common.append(f"--gpu-memory-utilization={0.9 / (1 + beside):.2f}")
        else:
            common += ["--skip-mm-profiling", "--enforce-eager"]
        settings = {**SERVER_ENV, **(env or {})}
        server = serve(self.checkpoint, *common, *flags, *self._flags, env=settings)
        return Served(self.enter_context(server), self.checkpoint)

    def serve_back_end(self, beside: int) -> Served:
        flags = "--model-impl=transformers", f"--dtype={self.args.dtype}"
        return self.serve(*flags, beside=beside)

    def write(
        self,
        rows: Sequence[report.Row],
        plotted: Sequence[str],
        hidden: Collection[str] = (),
        **facts: object,
    ) -> None:
        """Save the rounds so far. The last table is printed when the part ends."""
        output = self.args.output.with_name(f"{self.args.output.name}-{self._part}")
        facts |= {
            "model": self._model,
            "threads": THREADS,
            "peer_dtype": self.args.dtype,
            "flags": self._flags,
        }
        self._table = report.as_markdown(rows, hidden, **facts)
        report.save(output, rows, plotted, **facts)
