# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The audio tower of VibeVoice-ASR: two causal convolutional encoders.

The recordings of a batch are laid end to end as one run of frames, with no
padding between them. Each stage walks that run in tiles of its own size: the
narrow early stages in tiles that stay in the cache, the wide late ones in tiles
long enough to pay for reading their weights. Every convolution carries its last
inputs from one tile to the next, so the result does not depend on the tiling.

On an NVIDIA GPU, the served model runs those tiles on Triton kernels. The modules
for that need Triton and vLLM, so none of them is imported here.

Activations are `[time, channels]` throughout. The package needs only torch, so
that it can be tested and timed where vLLM is not installed. On an x86 CPU where
vLLM's kernels are loaded, each convolution and each block is one native op.
"""

from .batch import AudioBatch
from .encoder import VibeVoiceAsrEncoder
from .modules import BlockFactory, EncoderConfig, VibeVoiceAsrBlock
from .tiling import MAX_CPU_FRAMES, Tiling
from .tower import VibeVoiceAsrAudioTower

__all__ = [
    "MAX_CPU_FRAMES",
    "AudioBatch",
    "BlockFactory",
    "EncoderConfig",
    "Tiling",
    "VibeVoiceAsrAudioTower",
    "VibeVoiceAsrBlock",
    "VibeVoiceAsrEncoder",
]
