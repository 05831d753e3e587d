# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""VibeVoice-ASR's two causal convolutional encoders, run in tiles.

The recordings of a batch are laid end to end as one run of frames, with no
padding between them. Each stage walks that run in tiles of its own size: the
narrow early stages in tiles that stay in the cache, the wide late ones in tiles
long enough to pay for reading their weights. Every convolution carries its last
inputs from one tile to the next, so the result does not depend on the tiling.

On an NVIDIA GPU, the served model runs those tiles on Triton kernels. The modules
for that need Triton and vLLM, so none of them is imported here.

Activations are `[time, channels]` throughout. The rest needs only torch and
Transformers, so that it can be tested and timed where vLLM is not installed.
"""

from .batch import AudioBatch
from .encoder import VibeVoiceAsrEncoder
from .modules import VibeVoiceAsrBlock
from .tiling import Tiling
from .tower import TiledAudioTower

__all__ = [
    "AudioBatch",
    "TiledAudioTower",
    "Tiling",
    "VibeVoiceAsrBlock",
    "VibeVoiceAsrEncoder",
]
