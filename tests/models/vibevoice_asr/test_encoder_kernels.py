# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The encoder's Triton kernels, on a GPU or else under the interpreter."""

from contextlib import nullcontext
from itertools import pairwise
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModel
from transformers import VibeVoiceAcousticTokenizerEncoderConfig as Config

from benchmarks.vibevoice_asr.harness.encoder import encoder_module, load_with_triton

from .checkpoints import randomize
from .without_gpu import compiled_for, interpreted, resources, tl, triton

fused, check = load_with_triton("fused"), load_with_triton("check")
AudioBatch, Tiling = encoder_module.AudioBatch, encoder_module.Tiling
GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
# Frames of a few samples keep the interpreter's work small.
CONFIGS = {
    "narrow and wide": Config(
        num_filters=64, depths=[1, 2, 1], downsampling_ratios=[4, 5]
    ),
    "odd sizes": Config(
        num_filters=35,
        depths=[1, 0, 1],
        downsampling_ratios=[3, 2],
        kernel_size=3,
        ffn_expansion=3,
        hidden_size=5,
    ),
}
TINY = Config(num_filters=4, depths=[1, 1], downsampling_ratios=[2], hidden_size=8)
# The most shared memory that a program may have, by compute capability.
SHARED_KIB = {80: 163, 89: 99, 90: 227, 100: 227}
without_a_gpu = pytest.mark.skipif(GPU, reason="It looks into the interpreter")


@pytest.fixture(autouse=True)
def exact_inference():
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def kernels_run():
    with nullcontext() if GPU else interpreted() as builder:
        yield builder


def pair(config):
    """Our encoder on the kernels and Transformers', with the same BF16 values."""
    theirs = AutoModel.from_config(config)
    randomize(theirs)
    ours = encoder_module.VibeVoiceAsrEncoder(config)
    ours.load_state_dict(theirs.bfloat16().float().state_dict())
    ours.forward_class = fused.FusedForward
    return ours.to(DEVICE), theirs.to(DEVICE)


def waveforms(config, *frames):
    generator = torch.Generator().manual_seed(0)
    lengths = [round(n * config.hop_length) for n in frames]
    return [0.05 * torch.randn(n, generator=generator).to(DEVICE) for n in lengths]


def expected(theirs, batch):
    hop = theirs.config.hop_length
    padded = [torch.nn.functional.pad(w, (0, -len(w) % hop)) for w in batch]
    latents = [theirs(w[None, None].to(theirs.dtype)).latents[0] for w in padded]
    return torch.cat(latents).float()


@pytest.mark.parametrize(
    ("frames", "tiling"),
    [
        pytest.param((0.2, 17.5, 2, 1, 1, 6), None, id="one tile"),
        pytest.param((0.2, 17.5, 2, 1, 1, 6), Tiling(9000, 11), id="uneven tiles"),
        pytest.param((3.5, 1, 2), Tiling(1, 1), id="tiles shorter than a tail"),
    ],
)
@pytest.mark.parametrize("name", CONFIGS)
def test_a_ragged_batch_equals_transformers(name, frames, tiling, kernels_run):
    ours, theirs = pair(CONFIGS[name])
    batch = waveforms(CONFIGS[name], *frames)
    latents = torch.cat(ours(batch, tiling))
    torch.testing.assert_close(latents, expected(theirs, batch), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", CONFIGS)
def test_bf16_errs_less_than_transformers(name, kernels_run):
    ours, theirs = pair(CONFIGS[name])
    batch = waveforms(CONFIGS[name], 30.5, 1, 12)
    exact = expected(theirs, batch)
    latents = torch.cat(ours.bfloat16()(batch, Tiling(1, 25)))
    assert (latents - exact).norm() < (
        expected(theirs.bfloat16(), batch) - exact
    ).norm()


@pytest.mark.slow_test
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_real_widths_and_strides_equal_transformers(dtype, kernels_run):
    config = Config(depths=[1] * 7)
    ours, theirs = pair(config)
    batch = waveforms(config, 1.5, 0.1)
    exact = expected(theirs, batch)
    their_error = (expected(theirs.to(dtype), batch) - exact).norm()
    error = (torch.cat(ours.to(dtype)(batch, Tiling(1, 3))) - exact).norm()
    assert error < max(their_error, 1e-5 * exact.norm())


def test_a_span_may_start_inside_a_recording(kernels_run):
    ours, theirs = pair(TINY)
    batch = waveforms(TINY, 60, 9)
    assert ours.left_context < 50
    (latents,) = ours.iter_latents(AudioBatch(batch, TINY.hop_length), range(50, 65))
    torch.testing.assert_close(
        latents, expected(theirs, batch)[50:65], atol=1e-4, rtol=0
    )


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("tiling", [None, Tiling(1, 3)])
def test_nothing_of_one_recording_reaches_the_next(tiling, kernels_run):
    before, between, after = waveforms(TINY, 2, 4, 3)
    latents = pair(TINY)[0]([before, between * torch.nan, after], tiling)
    assert [bool(item.isfinite().all()) for item in latents] == [True, False, True]


@without_a_gpu
@pytest.mark.parametrize(
    ("read", "written", "fault"),
    [(1, 1, "output is read"), (0, 0, "written twice"), (0, 2, "outside")],
)
def test_the_interpreter_reports_races_and_strays(read, written, fault, kernels_run):
    @triton.jit
    def kernel(x, out, READ: tl.constexpr, STEP: tl.constexpr):
        tl.store(out + tl.program_id(0) * STEP, tl.load(out if READ else x))

    with pytest.raises(AssertionError, match=fault):
        kernel[(2,)](torch.zeros(1), torch.zeros(4)[:2], READ=read, STEP=written)


@without_a_gpu
@pytest.mark.parametrize("kind", ["conv", "narrow block", "wide block"])
def test_a_tile_may_have_more_than_2_to_the_31_elements(kind, kernels_run):
    """Only the last programs run, so nearly all of the memory stays untouched."""
    ours = pair(CONFIGS["narrow and wide"])[0].bfloat16()
    layer, stage, width = {
        "conv": (ours.conv_layers[0].conv, 1, 256),
        "narrow block": (ours.conv_layers[0].blocks[0], 1, 128),
        "wide block": (ours.conv_layers[1].blocks[0], 2, 256),
    }[kind]
    rows = ours.rows_per_frame[stage]
    end = torch.randn(256 * rows, width).bfloat16()
    run = triton.JITFunction.run

    def run_last(kernel, *args, grid, **kwargs):
        def as_last(*_):
            kernels_run.grid_idx = (grid[0] - 1, 0, 0)

        with patch.object(kernels_run, "set_grid_idx", as_last):
            kernels_run.set_grid_dim(*grid, 1, 1)
            run(kernel, *args, grid=(1,), **kwargs)

    def last_rows(frames):
        x = end.new_empty(frames * rows, width)
        x[-len(end) :] = end
        batch = AudioBatch([torch.empty(frames)], 1)
        with (
            patch.object(triton.JITFunction, "run", run_last),
            # Torch's half of a wide block would touch every row.
            patch.object(fused, "add_scaled", lambda x, *_: x),
            patch.object(encoder_module.modules.FeedForward, "forward"),
        ):
            forward = fused.FusedForward(ours, batch, None)
            return forward._run_layer(layer, x, stage, batch.frames)[-8:].clone()

    frames = (2**31 // (rows * 128 * 256) + 2) * 256
    assert torch.equal(last_rows(frames), last_rows(256))


def meta_tower(dtype):
    with torch.device("meta"):
        configs = Config(hidden_size=64), Config(hidden_size=128)
        tower = encoder_module.TiledAudioTower(*configs, 3584).to(dtype)
    for encoder in (tower.acoustic_encoder, tower.semantic_encoder):
        encoder.forward_class = fused.FusedForward
    return tower


def meta_batch(*frames):
    return AudioBatch([torch.empty(n * 3200 - 1, device="meta") for n in frames], 3200)


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [
        pytest.param(
            capability,
            dtype,
            marks=[]
            if (capability, dtype) == (90, "bfloat16")
            else pytest.mark.slow_test,
        )
        for capability in SHARED_KIB
        for dtype in ("bfloat16", "float32")
    ],
)
def test_kernels_fit_a_gpu_and_do_not_spill(capability, dtype):
    with compiled_for(capability) as kernels:
        meta_tower(getattr(torch, dtype))(meta_batch(1))
    # Seven stages of a convolution and a block, and two heads.
    assert len(kernels) == 16
    for key, kernel in kernels.items():
        assert kernel.metadata.shared <= SHARED_KIB[capability] * 1024, key
        # Blackwell keeps its accumulators in 512 columns of tensor memory.
        assert (kernel.metadata.tmem_size or 0) <= 512, key
        usage = resources(kernel)
        assert usage["REG"] > 0 and usage["STACK"] == usage["LOCAL"] == 0, key


def test_nothing_compiles_after_the_check_at_start():
    tower = meta_tower(torch.bfloat16)
    with compiled_for(90, build=False) as kernels:
        # There are no values to compare.
        with patch.object(check, "_CheckedForward", fused.FusedForward):
            check.use_kernels(tower)
        at_start = set(kernels)
        # Triton tells apart 1, multiples of 16 and other numbers, and pointers too.
        for frames in [(1,), (16,), (26, 26, 26), (3, 1500)]:
            tower(meta_batch(*frames))
        for start, stop in pairwise([0, 1, 62, 63, 200]):
            tower(meta_batch(200), range(start, stop))
    assert len(at_start) == 16 and set(kernels) == at_start


class Operators(TorchDispatchMode):
    """The operators that torch runs, and the devices of their tensors."""

    def __init__(self):
        super().__init__()
        self.names, self.devices = set(), set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        values = tree_leaves((args, kwargs, result))
        self.names.add(function.overloadpacket.__name__)
        self.devices |= {v.device.type for v in values if isinstance(v, torch.Tensor)}
        return result


def test_a_pass_needs_neither_cudnn_nor_the_host():
    tower, batch = meta_tower(torch.bfloat16), meta_batch(26, 450, 1)
    with compiled_for(90, build=False), Operators() as operators:
        tower(batch)
    assert "addmm" in operators.names and operators.devices == {"meta"}
    assert not [name for name in operators.names if "conv" in name]


def tiny_tower(dtype):
    tower = encoder_module.TiledAudioTower(TINY, TINY, 16)
    randomize(tower)
    return tower.to(DEVICE, dtype)


def uses_kernels(tower):
    with patch.object(fused.block_kernel, "run") as launch:
        tower(AudioBatch(waveforms(TINY, 3), TINY.hop_length))
    return launch.called


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_check_switches_to_kernels_that_agree(dtype, kernels_run):
    tower = tiny_tower(dtype)
    assert not uses_kernels(tower)
    check.use_kernels(tower)
    assert uses_kernels(tower)


@pytest.mark.parametrize(
    ("argument", "spoil"),
    [
        pytest.param("tail", torch.zeros_like, id="tiles lose their tails"),
        pytest.param("offsets", lambda x: x + 9, id="recordings run together"),
        pytest.param("ffn_gamma", lambda x: x * torch.nan, id="not a number"),
    ],
)
def test_the_check_keeps_plain_torch_if_kernels_differ(argument, spoil, kernels_run):
    tower, run = tiny_tower(torch.bfloat16), fused.block_kernel.run

    def run_wrongly(*args, **kwargs):
        run(*args, **kwargs | {argument: spoil(kwargs[argument])})

    with (
        patch.object(fused.block_kernel, "run", run_wrongly),
        pytest.raises(ArithmeticError, match="rows of a VibeVoiceAsrBlock differ"),
    ):
        check.use_kernels(tower)
    assert not uses_kernels(tower)


def test_the_check_keeps_plain_torch_if_a_kernel_fails():
    tower = tiny_tower(torch.bfloat16)
    failure = triton.OutOfResources(2, 1, "shared memory")
    with (
        patch.object(fused.conv_kernel, "run", side_effect=failure),
        pytest.raises(triton.OutOfResources),
    ):
        check.use_kernels(tower)
    assert not uses_kernels(tower)
