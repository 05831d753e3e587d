# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transformers' encoder as a function of tensors: eager, compiled, or in ONNX Runtime.

Each takes one clip at a time, in pieces that are short enough to be fast.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

Step = Callable[..., Sequence[torch.Tensor]]


class _Tails:
    """Stands in for Transformers' padding cache, which updates tensors in place."""

    def __init__(self, tails: dict[str, torch.Tensor]) -> None:
        self.tails = tails

    def update(self, x: torch.Tensor, key: str, conv: nn.Module) -> torch.Tensor:
        tail = self.tails[key]
        padded = torch.cat([tail, x], dim=-1)
        # Contiguous, as a view would keep all of `padded` alive.
        self.tails[key] = padded[..., -tail.shape[-1] :].contiguous()
        return padded


class Piecewise(nn.Module):
    """From `[frames, hop]` samples and the tails, to the latents and the next tails."""

    def __init__(self, model: Any, piece_frames: int) -> None:
        super().__init__()
        self.model = model.eval()
        self._piece_frames = piece_frames
        self._hop = model.config.hop_length
        self._zeros = {
            conv.cache_key: conv.conv.weight.new_zeros(
                1, conv.in_channels, conv.left_pad
            )
            for conv in model.modules()
            if hasattr(conv, "cache_key")
        }

    def forward(
        self, samples: torch.Tensor, tails: Sequence[torch.Tensor]
    ) -> Sequence[torch.Tensor]:
        cache = _Tails(dict(zip(self._zeros, tails)))
        latents = self.model(samples.view(1, 1, -1), padding_cache=cache).latents
        return [latents[0], *cache.tails.values()]

    def encode(self, step: Step, clips: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Each clip's latents, by `step`, which computes what `forward` does."""
        results = []
        for clip in clips:
            clip = nn.functional.pad(clip, (0, -len(clip) % self._hop))
            frames = clip.to(self.model.dtype).view(-1, self._hop)
            tails, pieces = list(self._zeros.values()), []
            for piece in frames.tensor_split(-(-len(frames) // self._piece_frames)):
                latents, *tails = step(piece.clone(), tails)
                pieces.append(latents)
            results.append(torch.cat(pieces))
        return results

    def compiled(self) -> Step:
        """One graph for every length, with the weights frozen and packed."""
        graph = torch.compile(self, fullgraph=True, dynamic=False)

        def step(
            samples: torch.Tensor, tails: list[torch.Tensor]
        ) -> list[torch.Tensor]:
            torch._dynamo.mark_dynamic(samples, 0)
            # A tail of one channel has its piece's strides, which would recompile.
            tails = [x.clone(memory_format=torch.contiguous_format) for x in tails]
            with torch._inductor.config.patch(freezing=True):
                return graph(samples, tails)

        return step

    def in_onnx_runtime(self, cache: Path) -> Step:
        """On the CPU, which ONNX Runtime serves in float32 only."""
        import onnxruntime

        path = cache / f"torch-{torch.__version__}-{transformers.__version__}.onnx"
        if not path.exists():
            cache.mkdir(parents=True, exist_ok=True)
            tails = list(self._zeros.values())
            torch.onnx.export(
                self.eval(),
                (torch.zeros(8, self._hop), tails),
                path,
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC}, [None] * len(tails)),
                verbose=False,
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Or its threads would spin on into the next contender's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        names = [value.name for value in session.get_inputs()]

        def step(
            samples: torch.Tensor, tails: list[torch.Tensor]
        ) -> list[torch.Tensor]:
            inputs = {name: x.numpy() for name, x in zip(names, [samples, *tails])}
            return list(map(torch.from_numpy, session.run(None, inputs)))

        return step
