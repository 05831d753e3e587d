# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gives a tower the Triton kernels, once they agree with plain torch on its device."""

import torch

from .batch import AudioBatch
from .encoder import TiledForward
from .fused import FusedForward, Layer
from .modules import CausalConv
from .tiling import Tiling
from .tower import TiledAudioTower

# Recordings begin inside tiles, and every stage has several tiles of several programs.
_RECORDING_FRAMES = (27, 1, 272)
_FIRST_TILE_FRAMES, _LAST_TILE_FRAMES = 40, 150
# A share of a row's size. Rounding to BF16 makes a layer's rows differ by about 0.01.
_TOLERANCE = 0.05


class _CheckedForward(FusedForward):
    """Compares each row of each layer, as a few wrong rows hardly move the latents."""

    def _run_layer(
        self, layer: Layer, x: torch.Tensor, stage: int, frames: range
    ) -> torch.Tensor:
        plain = layer.forward if isinstance(layer, CausalConv) else layer.forward_tile
        expected = plain(x, self._tile(stage, frames)).float()
        output = super()._run_layer(layer, x, stage, frames)
        errors, sizes = (output - expected).norm(dim=1), expected.norm(dim=1)
        # A row whose terms cancel is small, but its rounding errors are not.
        wrong = ~(errors <= _TOLERANCE * sizes.maximum(sizes.mean()))
        if wrong.any():
            raise ArithmeticError(
                f"In stage {stage}, {int(wrong.sum())} of {len(wrong)} rows of a "
                f"{type(layer).__name__} differ from those of plain torch."
            )
        return output


@torch.no_grad()
def use_kernels(tower: TiledAudioTower) -> None:
    """Compile and check every kernel that `tower` needs, and switch it to them.

    If a kernel fails or differs, this raises and leaves the tower on plain torch.
    """
    generator = torch.Generator().manual_seed(0)
    waveforms = [
        0.05 * torch.randn(frames * tower.hop_length, generator=generator, device="cpu")
        for frames in _RECORDING_FRAMES
    ]
    frame_size = tower.hop_length * tower.acoustic_encoder.widths[0]
    tiling = Tiling(_FIRST_TILE_FRAMES * frame_size, _LAST_TILE_FRAMES)

    tower.run_with(_CheckedForward)
    try:
        tower(AudioBatch(waveforms, tower.hop_length), tiling=tiling)
    except Exception:
        tower.run_with(TiledForward)
        raise
    tower.run_with(FusedForward)
