# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The audio tower against Transformers', on a GPU where there is one."""

import copy
import math
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModel, VibeVoiceAcousticTokenizerEncoderConfig

from benchmarks.vibevoice_asr.harness.encoder import encoder_module, load_with_triton

from .checkpoints import randomize

AudioBatch, Tiling = encoder_module.AudioBatch, encoder_module.Tiling
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SMALL = VibeVoiceAcousticTokenizerEncoderConfig(
    num_filters=4, depths=[1, 0, 2, 1, 1, 1, 2]
)
# Its last stage is past the width up to which blocks are compiled.
WIDE = VibeVoiceAcousticTokenizerEncoderConfig(
    num_filters=8, depths=[1, 0, 2, 1, 1, 1, 1]
)
CONFIGS = {
    "small": SMALL,
    "other shape": VibeVoiceAcousticTokenizerEncoderConfig(
        num_filters=3, depths=[0, 2, 1], downsampling_ratios=[50, 8], kernel_size=3
    ),
}
TILINGS = [None, Tiling(1, 1), Tiling(40_000, 7), Tiling(10**9, 1)]


@pytest.fixture(autouse=True)
def exact_inference():
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture(params=["torch", "triton"] if DEVICE == "cuda" else ["torch"])
def kernels(request, monkeypatch):
    """On a GPU, new encoders use plain torch, and then the Triton kernels."""
    if request.param == "triton":
        fused = load_with_triton("fused").FusedForward
        monkeypatch.setattr(encoder_module.encoder, "TiledForward", fused)


def pair(config):
    theirs = AutoModel.from_config(config)
    randomize(theirs)
    ours = encoder_module.VibeVoiceAsrEncoder(config)
    ours.load_state_dict(theirs.state_dict())
    return ours.to(DEVICE), theirs.to(DEVICE)


def waveforms(*lengths):
    generator = torch.Generator().manual_seed(0)
    return [0.05 * torch.randn(n, generator=generator).to(DEVICE) for n in lengths]


def expected(theirs, waveform):
    padded = F.pad(waveform, (0, -len(waveform) % theirs.config.hop_length))
    return theirs(padded[None, None].to(theirs.dtype)).latents[0].float()


def tower():
    module = encoder_module.TiledAudioTower(SMALL, SMALL, 16)
    randomize(module)
    return module.to(DEVICE)


@pytest.mark.parametrize("tiling", TILINGS)
@pytest.mark.parametrize("config", CONFIGS)
def test_result_depends_on_neither_tiling_nor_batch(config, tiling, kernels):
    ours, theirs = pair(CONFIGS[config])
    batch = waveforms(1, 70 * 3200 + 5, 6400, 100, 100, 9 * 3200)
    for latents, waveform in zip(ours(batch, tiling), batch, strict=True):
        torch.testing.assert_close(
            latents, expected(theirs, waveform), atol=1e-4, rtol=0
        )


def test_full_size_encoder_agrees(kernels):
    ours, theirs = pair(VibeVoiceAcousticTokenizerEncoderConfig())
    batch = waveforms(20_000, 5000)
    for latents, waveform in zip(ours(batch), batch, strict=True):
        torch.testing.assert_close(
            latents, expected(theirs, waveform), atol=1e-4, rtol=0
        )
    assert ours.left_context == 58


def test_bf16_errs_no_more_than_transformers(kernels):
    ours, theirs = pair(SMALL)
    (waveform,) = waveforms(100_000)
    exact = expected(theirs, waveform)
    their_error = (expected(theirs.bfloat16(), waveform) - exact).norm()
    assert (ours.bfloat16()([waveform])[0].float() - exact).norm() < 1.05 * their_error


def test_bf16_weights_err_no_more_in_tiles_and_batches(kernels):
    """The published weights are in BF16, so every rounding is the encoder's own."""
    ours, theirs = pair(SMALL)
    batch = waveforms(60_000, 100, 40_000)

    def reference(dtype):
        return torch.cat([expected(theirs.bfloat16().to(dtype), w) for w in batch])

    exact = reference(torch.float32)
    latents = torch.cat(ours.bfloat16()(batch, Tiling(40_000, 7))).float()
    assert (latents - exact).norm() < (reference(torch.bfloat16) - exact).norm()


@pytest.mark.parametrize("span", [range(0, 3), range(60, 85), range(79, 95), range(0)])
def test_any_span_equals_that_part_of_the_whole(span, kernels):
    module, batch = tower(), AudioBatch(waveforms(80 * 3200, 100, 14 * 3200), 3200)
    whole = module(batch)[span.start : span.stop]
    torch.testing.assert_close(module(batch, span), whole, atol=1e-4, rtol=0)


class Calls(TorchFunctionMode):
    """The torch functions that are called, without reads of a tensor's attributes."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ != "__get__":
            self.names.append(resolve_name(function))
        return function(*args, **(kwargs or {}))


def on_meta(tensors):
    """Like a GPU's tensors, these are not the CPU's, and the host cannot read them."""
    return [tensor.to("meta") for tensor in tensors]


@pytest.mark.parametrize("tiling", [Tiling(40_000, 7), Tiling(10**9, 1)])
def test_what_a_gpu_runs_in_plain_torch_agrees(tiling, monkeypatch):
    ours, theirs = pair(WIDE)
    batch = waveforms(1, 20 * 3200 + 5, 100, 9 * 3200)
    references = [expected(theirs, waveform) for waveform in batch]
    meta_encoder, meta_batch = copy.deepcopy(ours).to("meta"), on_meta(batch)
    with Calls() as off_the_cpu:
        meta_encoder(meta_batch, tiling)

    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with Calls() as here:
        latents = ours(batch, tiling)
    assert here.names == off_the_cpu.names
    torch.testing.assert_close(list(latents), references, atol=1e-4, rtol=0)


class HostTensors(TorchFunctionMode):
    """The calls that take a tensor on the host, or make one from Python's data."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        values = tree_leaves((args, kwargs, result))
        on_host = any(isinstance(v, torch.Tensor) and v.is_cpu for v in values)
        if on_host or function.__name__ in ("tensor", "as_tensor", "new_tensor"):
            self.calls.append(function)
        return result


def test_a_gpu_never_waits_for_the_host():
    """Copying to the device would. So would reading from it, which raises here."""
    module = tower().to("meta")
    clips = on_meta(waveforms(*range(48_000, 240_000, 12_000)))
    with HostTensors() as host:
        embeddings = module(AudioBatch(clips, 3200))
    assert host.calls == []
    assert len(embeddings) == sum(math.ceil(len(clip) / 3200) for clip in clips)


def test_narrow_blocks_of_a_batch_go_through_forward():
    """It is the only method that `compile_mm_encoder` compiles."""
    module, widths = encoder_module.VibeVoiceAsrEncoder(WIDE).to("meta"), []
    for block in module.modules():
        if isinstance(block, encoder_module.VibeVoiceAsrBlock):
            block.register_forward_hook(lambda block, *_: widths.append(block.width))
    module(on_meta(waveforms(3200, 64000, 6400)), Tiling(10**9, 1))
    assert widths == [8, 32, 32, 64, 128, 256]


def test_a_pass_leaves_the_weights_as_loaded_and_follows_updates(kernels):
    ours, theirs = pair(SMALL)
    (waveform,) = waveforms(10_000)
    ours([waveform])
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)

    randomize(theirs.cpu(), seed=1)
    ours.load_state_dict(theirs.to(DEVICE).state_dict())
    torch.testing.assert_close(
        ours([waveform])[0], expected(theirs, waveform), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("tiling", TILINGS)
def test_nothing_of_one_recording_reaches_the_next(tiling, kernels):
    ours, _ = pair(SMALL)
    before, between, after = waveforms(5000, 9600, 100)
    latents = ours([before, between * torch.nan, after], tiling)
    assert [bool(item.isfinite().all()) for item in latents] == [True, False, True]


class Products(TorchDispatchMode):
    """The size of each linear layer's output."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function.overloadpacket.__name__ == "addmm":
            self.shapes.append(tuple(result.shape))
        return result


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_short_clips_share_their_products_and_are_not_padded(device):
    ours = pair(WIDE)[0].to(device)
    clips = [clip.to(device) for clip in waveforms(3200, 64000, 6400)]
    with Products() as products:
        ours(clips, Tiling(10**9, 1))
    stages = zip(WIDE.depths, ours.rows_per_frame, ours.widths, strict=True)
    for depth, rows, width in stages:
        # A narrow block may also compute the six rows between two clips.
        gaps = (0, 2 * 6) if width <= 256 else (0,)
        shapes = [(23 * rows + gap, 4 * width) for gap in gaps]
        assert sum(map(products.shapes.count, shapes)) == depth


class PeakMemory(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakKeyDictionary(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not function.is_view:
            storage = result.untyped_storage()
            self.live[storage] = storage.nbytes()
            self.peak = max(self.peak, sum(self.live.values()))
        return result


def extra_memory(module, frames, tiling=None):
    device = next(module.parameters()).device
    batch = AudioBatch([waveforms(frames * 3200)[0].to(device)], 3200)
    with PeakMemory() as memory:
        output = module(batch, tiling=tiling)
    return memory.peak - output.nbytes


def test_extra_memory_does_not_grow_with_the_recording():
    short, long = (extra_memory(tower(), n, Tiling(1, 8)) for n in (16, 96))
    assert 0 < long < 1.02 * short


@pytest.mark.parametrize("threads", [2, 64])
def test_a_cpu_needs_no_more_for_three_minutes_than_for_one(threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    short, long = (extra_memory(tower().cpu(), n) for n in (450, 1350))
    assert 0 < long < 1.02 * short
