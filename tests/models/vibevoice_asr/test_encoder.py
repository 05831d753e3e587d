# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The audio tower against Transformers', on a GPU where there is one."""

import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModel, VibeVoiceAcousticTokenizerEncoderConfig

from benchmarks.vibevoice_asr.standalone import encoder_module

from .checkpoints import randomize

AudioBatch, Tiling = encoder_module.AudioBatch, encoder_module.Tiling
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SMALL = VibeVoiceAcousticTokenizerEncoderConfig(
    num_filters=4, depths=[1, 0, 2, 1, 1, 1, 2]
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
    module = encoder_module.VibeVoiceAsrAudioTower(SMALL, SMALL, 16)
    randomize(module)
    return module.to(DEVICE)


@pytest.mark.parametrize("tiling", TILINGS)
@pytest.mark.parametrize("config", CONFIGS)
def test_result_depends_on_neither_tiling_nor_batch(config, tiling):
    ours, theirs = pair(CONFIGS[config])
    batch = waveforms(1, 70 * 3200 + 5, 6400, 100, 100, 9 * 3200)
    for latents, waveform in zip(ours(batch, tiling), batch, strict=True):
        torch.testing.assert_close(
            latents, expected(theirs, waveform), atol=1e-4, rtol=0
        )


def test_full_size_encoder_agrees():
    ours, theirs = pair(VibeVoiceAcousticTokenizerEncoderConfig())
    batch = waveforms(20_000, 5000)
    for latents, waveform in zip(ours(batch), batch, strict=True):
        torch.testing.assert_close(
            latents, expected(theirs, waveform), atol=1e-4, rtol=0
        )
    assert ours.left_context == 58


def test_bf16_errs_no_more_than_transformers():
    ours, theirs = pair(SMALL)
    (waveform,) = waveforms(100_000)
    exact = expected(theirs, waveform)
    their_error = (expected(theirs.bfloat16(), waveform) - exact).norm()
    assert (ours.bfloat16()([waveform])[0].float() - exact).norm() < 1.05 * their_error


@pytest.mark.parametrize("folded", [True, False])
def test_bf16_weights_err_no_more_in_tiles_and_batches(folded, monkeypatch):
    """The published weights are in BF16, so every rounding is the encoder's own."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", folded)
    ours, theirs = pair(SMALL)
    batch = waveforms(60_000, 100, 40_000)

    def reference(dtype):
        return torch.cat([expected(theirs.bfloat16().to(dtype), w) for w in batch])

    exact = reference(torch.float32)
    latents = torch.cat(ours.bfloat16()(batch, Tiling(40_000, 7))).float()
    assert (latents - exact).norm() < (reference(torch.bfloat16) - exact).norm()


@pytest.mark.parametrize("span", [range(0, 3), range(60, 85), range(79, 95), range(0)])
def test_any_span_equals_that_part_of_the_whole(span):
    module, batch = tower(), AudioBatch(waveforms(80 * 3200, 100, 14 * 3200), 3200)
    whole = module(batch)[span.start : span.stop]
    torch.testing.assert_close(module(batch, span), whole, atol=1e-4, rtol=0)


def test_unfolded_blocks_agree(monkeypatch):
    """They are what a GPU runs."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    ours, theirs = pair(SMALL)
    batch = waveforms(1, 20 * 3200 + 5, 100, 9 * 3200)
    for latents, waveform in zip(ours(batch, Tiling(40_000, 7)), batch, strict=True):
        torch.testing.assert_close(
            latents, expected(theirs, waveform), atol=1e-4, rtol=0
        )


def test_folding_leaves_the_weights_as_loaded_and_follows_updates():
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
def test_nothing_of_one_recording_reaches_the_next(tiling):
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
        if function.overloadpacket.__name__ in ("addmm", "_linear_pointwise"):
            self.shapes.append(tuple(result.shape))
        return result


@pytest.mark.parametrize("folded", [True, False])
def test_short_clips_share_their_products_and_none_is_on_padding(folded, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", folded)
    ours, _ = pair(SMALL)
    with Products() as products:
        ours(waveforms(3200, 64000, 6400), Tiling(10**9, 1))
    stages = zip(SMALL.depths, ours.rows_per_frame, ours.widths, strict=True)
    for depth, rows, width in stages:
        assert products.shapes.count((23 * rows, 4 * width)) == depth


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
