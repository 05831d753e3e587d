# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Count the kernels and bytes of both full-size encoders on a GPU, without a GPU.

The tower runs in BF16 on the meta device, in plain torch and on the Triton kernels.
An operator or a launch counts as one kernel that moves each of its tensors once.
Nothing is timed. It needs torch, Triton and Transformers.
"""

import argparse
import math
from collections import Counter
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import VibeVoiceAcousticTokenizerEncoderConfig as Config

from .harness.encoder import encoder_module, load_with_triton

_FRAMES_PER_SECOND = 7.5
_DECODER_WIDTH = 3584
# A wide block's kernel is given these, and does not read them.
_FEED_FORWARD = ("up", "up_bias", "down", "down_bias", "ffn_gamma")


class Traffic(TorchDispatchMode):
    """The number of kernels of each name, and the bytes that they move."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: Counter[str] = Counter()
        self.bytes: Counter[str] = Counter()

    def _add(self, name: str, *values: object) -> None:
        tensors = [v for v in tree_leaves(values) if isinstance(v, torch.Tensor)]
        self.kernels[name] += 1
        # A view's windows may overlap.
        self.bytes[name] += sum(
            min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in tensors
        )

    def launch(self, kernel: Any, *args: object, **kwargs: object) -> None:
        name = kernel.__name__
        if kwargs.get("ffn_input") is not None:
            name += ", wide"
            kwargs = {k: v for k, v in kwargs.items() if k not in _FEED_FORWARD}
        self._add(name, args, kwargs)

    def __torch_dispatch__(
        self, function: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__
        if name == "conv2d":
            # Unlike the meta device, cuDNN keeps the channels last.
            result = result.contiguous(memory_format=torch.channels_last)
        if name.startswith("new_") or name in ("copy_", "zero_"):
            args = args[1:]  # That tensor is not read.
        # Some operators, such as `contiguous`, copy only if they must.
        storages = [v.untyped_storage() for v in args[:1] if torch.is_tensor(v)]
        is_view = not function._schema.is_mutable and all(
            v.untyped_storage() in storages for v in tree_leaves(result)
        )
        if not is_view and "empty" not in name:
            self._add(name, args, result)
        return result


def count(frames: list[int], use_kernels: bool) -> Traffic:
    """What one pass over recordings of these lengths launches."""
    fused = load_with_triton("fused")
    with torch.device("meta"):
        configs = Config(hidden_size=64), Config(hidden_size=128)
        tower = encoder_module.TiledAudioTower(*configs, _DECODER_WIDTH)
        waveforms = [torch.empty(n * tower.hop_length) for n in frames]
    if use_kernels:
        tower.run_with(fused.FusedForward)
    tower.bfloat16()
    traffic = Traffic()
    with (
        patch.object(fused.triton.JITFunction, "run", autospec=True) as run,
        # An operator such as `rms_norm` is then seen whole, as CUDA runs it.
        torch.inference_mode(),
        traffic,
    ):
        run.side_effect = traffic.launch
        tower(encoder_module.AudioBatch(waveforms, tower.hop_length))
    return traffic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=float, nargs="+", default=[60], help="of each recording"
    )
    frames = [math.ceil(s * _FRAMES_PER_SECOND) for s in parser.parse_args().seconds]
    print("| Path | Kernel | Launches | GB |\n| --- | --- | --- | --- |")
    for path, use_kernels in (("Plain torch", False), ("Triton", True)):
        traffic = count(frames, use_kernels)
        rows = [
            (k, traffic.kernels[k], size) for k, size in traffic.bytes.most_common()
        ]
        rows.append(("**All**", traffic.kernels.total(), traffic.bytes.total()))
        for name, launches, size in rows:
            print(f"| {path} | {name} | {launches} | {size / 1e9:.2f} |")


if __name__ == "__main__":
    main()
