# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The audio tower of VibeVoice-ASR: two causal convolutional encoders.

The recordings of a batch are laid end to end as one run of frames, with no
padding between them. Each stage walks that run in tiles of its own size: the
narrow early stages in tiles that stay in the cache, the wide late ones in tiles
long enough to pay for reading their weights. Every convolution carries its last
inputs from one tile to the next, so the result does not depend on the tiling.

Activations are `[time, channels]` throughout. The module needs only torch, so
that it can be tested and timed where vLLM is not installed.
"""

import math
from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol, cast

import torch
import torch.nn.functional as F
from torch import nn

_ONEDNN_DTYPES: set[torch.dtype] = set()
if torch.backends.mkldnn.is_available():
    _ONEDNN_DTYPES.add(torch.float32)
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        _ONEDNN_DTYPES.add(torch.bfloat16)
# Where oneDNN has a kernel that adds a convolution to its destination.
_X86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
# In wider stages the matrix products take all the time, and fusing gains nothing.
_NARROW = 256
# A CPU encodes at most a minute of frames at once, which bounds its memory.
_CPU_WINDOW = 450


class EncoderConfig(Protocol):
    """What we read of Transformers' `VibeVoiceAcousticTokenizerEncoderConfig`."""

    depths: Sequence[int]
    downsampling_ratios: Sequence[int]
    ffn_expansion: int
    hidden_size: int
    kernel_size: int
    num_filters: int
    rms_norm_eps: float


class Tiling(NamedTuple):
    """A tile holds about `elements` activations, or `rows` rows if that is more."""

    elements: int
    rows: int

    @classmethod
    def for_device(cls, device: torch.device) -> "Tiling":
        if device.type == "cpu":
            # A megabyte a core is about its L2 cache. Under 4 MB in all, the time
            # between calls outweighs what the cache saves.
            return cls(elements=2**18 * max(4, torch.get_num_threads()), rows=450)
        # A kernel must run for longer than it takes to launch.
        return cls(elements=2**24, rows=2048)


class AudioBatch:
    """Recordings laid end to end, each rounded up to whole frames."""

    def __init__(self, waveforms: Sequence[torch.Tensor], hop_length: int) -> None:
        self.waveforms = waveforms
        self.hop_length = hop_length
        self.lengths = [-(-len(waveform) // hop_length) for waveform in waveforms]
        self.offsets = [0, *accumulate(self.lengths)]
        self.frames = range(self.offsets[-1])

    def starts_in(self, frames: range) -> list[int]:
        """The frames of `frames`, counted from its start, that begin a recording."""
        first = bisect_left(self.offsets, frames.start)
        last = bisect_left(self.offsets, frames.stop)
        return [offset - frames.start for offset in self.offsets[first:last]]

    def start_of(self, frame: int) -> int:
        return self.offsets[bisect_right(self.offsets, frame) - 1]

    def samples(self, frames: range) -> torch.Tensor:
        cuts = sorted({0, *self.starts_in(frames), len(frames)})
        pieces = []
        for start, stop in pairwise(frames.start + cut for cut in cuts):
            index = bisect_right(self.offsets, start) - 1
            first = (start - self.offsets[index]) * self.hop_length
            length = (stop - start) * self.hop_length
            piece = self.waveforms[index][first : first + length]
            pieces.append(F.pad(piece, (0, length - len(piece))))
        return torch.cat(pieces)


class _Tile:
    """Gives one stage's convolutions the rows that come before a tile's own."""

    def __init__(
        self,
        tails: dict[nn.Module, torch.Tensor],
        starts: list[int],
        device: torch.device,
    ) -> None:
        self.starts = starts
        self._tails = tails
        self._continues = 0 not in starts
        inner = [start for start in starts if start]
        self._inner_starts = torch.tensor(inner, device=device) if inner else None
        self._rows: dict[int, torch.Tensor] = {}

    def extend(
        self, owner: nn.Module, x: torch.Tensor, context: int
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Put `context` rows before `x`, and zeros before each recording in it.

        Also returns the outputs of a convolution over that which stand for rows
        of `x`, or `None` if all of them do.
        """
        rows = None
        if self._inner_starts is None:
            extended = x.new_empty(context + len(x), x.shape[1])
            extended[context:] = x
        else:
            if context not in self._rows:
                rows = torch.arange(len(x), device=x.device)
                gaps = torch.bucketize(rows, self._inner_starts, right=True)
                self._rows[context] = rows + context * gaps
            rows = self._rows[context]
            added = context * (1 + len(self._inner_starts))
            extended = x.new_zeros(added + len(x), x.shape[1])
            extended[context:].index_copy_(0, rows, x)
        extended[:context] = self._tails.get(owner, 0) if self._continues else 0
        tail = extended[len(extended) - context :]
        if owner in self._tails:
            # Small blocks that are allocated anew would fragment the heap.
            self._tails[owner].copy_(tail)
        else:
            self._tails[owner] = tail.clone()
        return extended, rows


def _image(x: torch.Tensor) -> torch.Tensor:
    """`[time, width]` as a channels-last image of height 1."""
    return x[None, None].permute(0, 3, 1, 2)


def _convolve(x: torch.Tensor, conv: nn.Conv1d) -> torch.Tensor:
    weight, stride = conv.weight[:, :, None], (1, *conv.stride)
    y = F.conv2d(_image(x), weight, conv.bias, stride, groups=conv.groups)
    return y[0, :, 0].T.contiguous()


def _linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, gelu: bool = False
) -> torch.Tensor:
    if x.is_cpu and x.dtype in _ONEDNN_DTYPES and not torch.compiler.is_compiling():
        # oneDNN adds the bias and takes the GELU while the product is in registers.
        then, variant = ("gelu", "none") if gelu else ("none", "")
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, then, [], variant)
    x = F.linear(x, weight, bias)
    return F.gelu(x) if gelu else x


class _Conv(nn.Module):
    """A causal convolution, run as one matrix product over its windows."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, stride)
        # The checkpoint's shape, but with the channels last in memory, as in a window.
        self.conv.weight = nn.Parameter(self.conv.weight.mT.contiguous().mT)
        self.stride = stride
        self.context = kernel // stride - 1

    def forward(self, x: torch.Tensor, tile: _Tile) -> torch.Tensor:
        # With `stride` rows folded into one, the convolution has a stride of 1.
        x, rows = tile.extend(self, x.view(len(x) // self.stride, -1), self.context)
        inputs, outputs = self.conv.in_channels, self.conv.out_channels
        if rows is None and x.is_cpu and 1 < inputs < outputs <= _NARROW:
            # Copying so many windows costs more than rearranging so few weights.
            return _convolve(x.view(-1, inputs), self.conv)
        windows = x.unfold(0, self.context + 1, 1).mT.flatten(1)
        windows = windows.contiguous() if rows is None else windows[rows]
        return _linear(windows, self.conv.weight.mT.flatten(1), self.conv.bias)


class _RMSNorm(nn.RMSNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not x.is_cpu or torch.compiler.is_compiling():
            return super().forward(x)
        # Torch has no fused kernel for the CPU, and this makes half the passes.
        assert self.eps is not None
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        scale = norm.square_().div_(x.shape[-1]).add_(self.eps).rsqrt_()
        return (x * scale).mul_(self.weight).to(x.dtype)


class _DepthwiseConv(nn.Module):
    """`[context + time, width]` to `[time, width]`."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(width, width, kernel, groups=width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight, bias = self.conv.weight, self.conv.bias
        if torch.compiler.is_compiling():
            # As a sum of shifts, it fuses with the norms on either side.
            length = x.shape[0] - weight.shape[-1] + 1
            taps = enumerate(weight[:, 0].T.float())
            total = reduce(torch.add, (x[i : i + length] * w for i, w in taps))
            return (total + bias).to(x.dtype)
        return _convolve(x, self.conv)


class _FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.linear1 = nn.Linear(width, hidden)
        self.linear2 = nn.Linear(hidden, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = _linear(x, self.linear1.weight, self.linear1.bias, gelu=True)
        return _linear(x, self.linear2.weight, self.linear2.bias)


def _add_scaled(x: torch.Tensor, y: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    # Written over `y`, which is still in the cache.
    out = None if torch.compiler.is_compiling() or y.requires_grad else y
    return torch.addcmul(x, y, scale, out=out)


class VibeVoiceAsrBlock(nn.Module):
    """A ConvNeXt block, from `[context + time, width]` to `[time, width]`."""

    MAX_COMPILED_WIDTH = _NARROW

    def __init__(self, config: EncoderConfig, width: int) -> None:
        super().__init__()
        self.width = width
        self.context = config.kernel_size - 1
        self.norm = _RMSNorm(width, config.rms_norm_eps)
        self.mixer = _DepthwiseConv(width, config.kernel_size)
        self.gamma = nn.Parameter(torch.empty(width))
        self.ffn_norm = _RMSNorm(width, config.rms_norm_eps)
        self.ffn = _FeedForward(width, config.ffn_expansion * width)
        self.ffn_gamma = nn.Parameter(torch.empty(width))

    @property
    def is_compiled(self) -> bool:
        return self._compiled_call_impl is not None

    def mix(self, x: torch.Tensor) -> torch.Tensor:
        # The norm keeps zero rows zero, so the context can be added before it.
        return _add_scaled(x[self.context :], self.mixer(self.norm(x)), self.gamma)

    def feed_forward(self, x: torch.Tensor) -> torch.Tensor:
        return _add_scaled(x, self.ffn(self.ffn_norm(x)), self.ffn_gamma)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.feed_forward(self.mix(x))


class _FoldedBlock:
    """A narrow block as a CPU runs it fastest: in place, in half the passes.

    The norms' weights and the layer scales are folded into copies of the weights
    beside them, and oneDNN adds each branch straight to the residual. The copies
    are small and last for one pass, so the parameters stay as they were loaded.
    """

    def __init__(self, block: VibeVoiceAsrBlock) -> None:
        conv, up, down = block.mixer.conv, block.ffn.linear1, block.ffn.linear2
        assert conv.bias is not None and block.norm.eps is not None
        # `_normalize` divides by the root of the sum, not of the mean.
        root = block.width**0.5
        self._eps = torch.tensor(block.width * block.norm.eps, dtype=torch.float32)
        # The scales are in float32, so that a BF16 weight is rounded only once.
        scale = root * block.norm.weight.float() * block.gamma
        self._mixer = (conv.weight * scale[:, None, None]).to(conv.weight)[:, None]
        self._mixer_bias = conv.bias * block.gamma
        self._up = (up.weight * (root * block.ffn_norm.weight.float())).to(up.weight)
        self._up_bias = up.bias
        self._down = (down.weight * block.ffn_gamma[:, None])[:, :, None, None]
        self._down_bias = down.bias * block.ffn_gamma
        self._tail = conv.weight.new_zeros(block.context, block.width)

    @staticmethod
    def suits(block: VibeVoiceAsrBlock) -> bool:
        weight = block.gamma
        return (
            _X86
            and weight.is_cpu
            and weight.dtype in _ONEDNN_DTYPES
            and bool(torch.backends.mkldnn.enabled)
            and block.width <= _NARROW
            and not (block.is_compiled or torch.is_grad_enabled())
        )

    def _normalize(self, x: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        scale = torch.addcmul(self._eps, norm, norm).rsqrt_()
        return torch.mul(x, scale.to(x.dtype), out=out)

    @staticmethod
    def _add_convolved(
        x: torch.Tensor,
        source: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor,
        groups: int,
    ) -> None:
        shape = [0, 0], [1, 1], [1, 1], groups  # Padding, stride, dilation.
        then = "add", None, None, (), None
        torch.ops.mkldnn._convolution_pointwise_.binary(
            _image(x), _image(source), weight, bias, *shape, *then
        )

    def update(self, x: torch.Tensor, scratch: torch.Tensor, starts: list[int]) -> None:
        """Write the block's output over `x`. `scratch` has `context` more rows."""
        context, width = self._tail.shape
        normed = self._normalize(x, out=scratch[context:])
        for start, stop in pairwise(sorted({0, *starts, len(x)})):
            # This overwrites the end of the recording before, which is done with.
            source = scratch[start : context + stop]
            source[:context] = 0 if start in starts else self._tail
            self._add_convolved(
                x[start:stop], source, self._mixer, self._mixer_bias, width
            )
        self._tail.copy_(scratch[len(x) :])
        hidden = _linear(self._normalize(x, normed), self._up, self._up_bias, gelu=True)
        self._add_convolved(x, hidden, self._down, self._down_bias, 1)


BlockFactory = Callable[[EncoderConfig, int], VibeVoiceAsrBlock]


class _Stage(nn.Module):
    def __init__(self, conv: _Conv, blocks: list[VibeVoiceAsrBlock]) -> None:
        super().__init__()
        self.conv = conv
        self.stage = nn.ModuleList(blocks)

    @property
    def blocks(self) -> list[VibeVoiceAsrBlock]:
        return cast(list[VibeVoiceAsrBlock], list(self.stage))

    def forward(self, x: torch.Tensor, tile: _Tile) -> torch.Tensor:
        x = self.conv(x, tile)
        for block in self.blocks:
            x, rows = tile.extend(block, x, block.context)
            x = block(x) if rows is None else block.feed_forward(block.mix(x)[rows])
        return x


class _FoldedStage:
    def __init__(self, conv: _Conv, blocks: list[VibeVoiceAsrBlock]) -> None:
        self._conv = conv
        self._context = blocks[0].context
        self._blocks = [_FoldedBlock(block) for block in blocks]

    def __call__(self, x: torch.Tensor, tile: _Tile) -> torch.Tensor:
        x = self._conv(x, tile)
        scratch = x.new_empty(self._context + len(x), x.shape[1])
        for block in self._blocks:
            block.update(x, scratch, tile.starts)
        return x


def _fastest(stage: _Stage) -> _Stage | _FoldedStage:
    blocks = stage.blocks
    fold = blocks and all(map(_FoldedBlock.suits, blocks))
    return _FoldedStage(stage.conv, blocks) if fold else stage


def _split(frames: range, most: int) -> Iterator[range]:
    """Equal parts of at most `most` frames, so that no tile is a small remainder."""
    count = -(-len(frames) // most)
    for i in range(count):
        yield frames[len(frames) * i // count : len(frames) * (i + 1) // count]


class VibeVoiceAsrEncoder(nn.Module):
    """One encoder. Its parameters have the names that Transformers gives them."""

    def __init__(
        self, config: EncoderConfig, make_block: BlockFactory = VibeVoiceAsrBlock
    ) -> None:
        super().__init__()
        ratios = list(config.downsampling_ratios)
        self.hop_length = math.prod(ratios)
        self.widths = [config.num_filters * 2**i for i in range(len(config.depths))]
        self.rows_per_frame = [math.prod(ratios[i:]) for i in range(len(self.widths))]

        convs = [_Conv(1, self.widths[0], config.kernel_size)] + [
            _Conv(width, 2 * width, 2 * ratio, ratio)
            for width, ratio in zip(self.widths, ratios)
        ]
        stages = [
            _Stage(conv, [make_block(config, width) for _ in range(depth)])
            for conv, width, depth in zip(convs, self.widths, config.depths)
        ]
        self.stem = stages[0]
        self.conv_layers = nn.ModuleList(stages[1:])
        self.head = _Conv(self.widths[-1], config.hidden_size, config.kernel_size)

        reach = self.head.context * self.hop_length + sum(
            (conv.context + depth * (config.kernel_size - 1)) * self.hop_length // rows
            for conv, depth, rows in zip(convs, config.depths, self.rows_per_frame)
        )
        # How many frames before it a frame depends on.
        self.left_context = -(-reach // self.hop_length)

    def forward(
        self, waveforms: Sequence[torch.Tensor], tiling: Tiling | None = None
    ) -> Sequence[torch.Tensor]:
        """The latents `[frames, hidden_size]` of each waveform `[samples]`."""
        batch = AudioBatch(waveforms, self.hop_length)
        windows = _Pass(self, batch, tiling).windows(batch.frames)
        return torch.cat(list(windows)).split(batch.lengths)


class _Pass:
    """One encoder's walk along a batch, and the tails that it carries."""

    def __init__(
        self, encoder: VibeVoiceAsrEncoder, batch: AudioBatch, tiling: Tiling | None
    ) -> None:
        self._encoder = encoder
        self._batch = batch
        self._weight = encoder.head.conv.weight
        stages = cast(list[_Stage], [encoder.stem, *encoder.conv_layers])
        self._stages = [_fastest(stage) for stage in stages]
        self._tails: dict[nn.Module, torch.Tensor] = {}
        tiling = tiling or Tiling.for_device(self._weight.device)
        self._tile_frames = [
            max(1, tiling.elements // (rows * width), tiling.rows // rows)
            for rows, width in zip(encoder.rows_per_frame, encoder.widths)
        ]
        if self._weight.is_cpu:
            self._tile_frames[-1] = min(self._tile_frames[-1], _CPU_WINDOW)

    def _tile(self, level: int, frames: range) -> _Tile:
        rows = self._encoder.rows_per_frame[level]
        starts = [frame * rows for frame in self._batch.starts_in(frames)]
        return _Tile(self._tails, starts, self._weight.device)

    def _input(self, level: int, frames: range) -> torch.Tensor:
        if level == 0:
            return self._batch.samples(frames).to(self._weight)[:, None]
        parts = _split(frames, self._tile_frames[level - 1])
        outputs = [self._output(level - 1, part) for part in parts]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    def _output(self, level: int, frames: range) -> torch.Tensor:
        tile = self._tile(level, frames)
        return self._stages[level](self._input(level, frames), tile)

    def windows(self, frames: range) -> Iterator[torch.Tensor]:
        """The latents of `frames`, piece by piece."""
        if not frames:
            return
        # Starting inside a recording, run far enough back to fill the tails.
        start = frames.start - self._encoder.left_context
        start = max(start, self._batch.start_of(frames.start))
        last = len(self._stages) - 1
        for window in _split(range(start, frames.stop), self._tile_frames[last]):
            tile = self._tile(last, window)
            latents = self._encoder.head(self._output(last, window), tile)
            yield latents[max(0, frames.start - window.start) :]


def _connector(latent_size: int, hidden_size: int) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        fc1=nn.Linear(latent_size, hidden_size),
        norm=_RMSNorm(hidden_size, eps=1e-6),
        fc2=nn.Linear(hidden_size, hidden_size),
    )
    return nn.Sequential(layers)


class VibeVoiceAsrAudioTower(nn.Module):
    """Sums the two encoders' latents, each through its connector.

    The reference adds Gaussian noise to the acoustic latents. This takes their
    mean, so that the same audio gives the same embeddings and can be cached.
    """

    def __init__(
        self,
        acoustic: EncoderConfig,
        semantic: EncoderConfig,
        hidden_size: int,
        make_block: BlockFactory = VibeVoiceAsrBlock,
    ) -> None:
        super().__init__()
        self.acoustic_encoder = VibeVoiceAsrEncoder(acoustic, make_block)
        self.semantic_encoder = VibeVoiceAsrEncoder(semantic, make_block)
        self.acoustic_connector = _connector(acoustic.hidden_size, hidden_size)
        self.semantic_connector = _connector(semantic.hidden_size, hidden_size)
        self.hidden_size = hidden_size
        self.hop_length = self.acoustic_encoder.hop_length

    @staticmethod
    def dtype_for(model_dtype: torch.dtype, device_type: str) -> torch.dtype:
        """BF16 for a BF16 model, where the device multiplies it natively.

        Emulated BF16 is several times slower than float32, and the weights were
        not trained to keep activations within float16's range.
        """
        native = device_type != "cpu" or any(
            torch.cpu.get_capabilities().get(name)
            for name in ("avx512_bf16", "amx_bf16", "bf16")
        )
        bf16 = native and model_dtype == torch.bfloat16
        return torch.bfloat16 if bf16 else torch.float32

    def forward(
        self,
        batch: AudioBatch,
        frames: range | None = None,
        tiling: Tiling | None = None,
    ) -> torch.Tensor:
        """The embeddings `[frames, hidden_size]` of the batch, or of a span of it."""
        frames = batch.frames if frames is None else frames
        output = next(self.parameters()).new_zeros(len(frames), self.hidden_size)
        for encoder, connector in (
            (self.acoustic_encoder, self.acoustic_connector),
            (self.semantic_encoder, self.semantic_connector),
        ):
            done = 0
            for latents in _Pass(encoder, batch, tiling).windows(frames):
                output[done : done + len(latents)] += connector(latents)
                done += len(latents)
        return output
