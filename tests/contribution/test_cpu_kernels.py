# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The CPU build's own products, on each instruction set, against float32."""

import weakref

import pytest
import torch
import torch.nn.functional as F

from tests.kernels.attention.test_cpu_attn import varlen_with_paged_kv
from vllm.model_executor.layers.utils import dispatch_cpu_unquantized_gemm
from vllm.platforms.cpu_baseline import IS_BASELINE_BUILD, select_isa

pytestmark = pytest.mark.skipif(not IS_BASELINE_BUILD, reason="other builds use oneDNN")

ISAS = ["avx2", "avx512", "avx512_bf16"]
BOTH_LAYOUTS = pytest.mark.parametrize("packed", [True, False], ids=["packed", "kept"])


@pytest.fixture(params=["avx2"])
def isa(request):
    if request.param not in torch.ops._C.baseline_supported_isas():
        pytest.skip(f"this CPU has no {request.param}")
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_CPU_ISA", request.param)
        yield select_isa()
    select_isa()


def make_layer(outputs, inputs, packed, bias=True, dtype=torch.bfloat16):
    """A dispatched layer, and its formula in float32."""
    layer = torch.nn.Linear(inputs, outputs, bias, dtype=dtype).requires_grad_(False)
    parameters = [p.float().clone() for p in layer.parameters()]
    dispatch_cpu_unquantized_gemm(layer, remove_weight=packed)
    return layer, lambda x: F.linear(x.float(), *parameters)


def run(layer, x):
    return layer.cpu_linear(x, layer.weight, layer.bias)


def assert_rounded_once(actual, expected):
    """Within half a step of BF16, and float32's error in the sum."""
    torch.testing.assert_close(actual.float(), expected, rtol=2**-8, atol=1e-5)


@pytest.mark.parametrize("isa", ISAS, indirect=True)
@BOTH_LAYOUTS
@pytest.mark.parametrize(
    ("outputs", "inputs", "bias", "row_counts"),
    [
        # Every height of a tile, and rows that take several blocks.
        (192, 128, True, [*range(27), 481, 1000]),
        (64, 64, False, [1, 13]),
        # A last block of columns that is not full.
        (64 * 67, 64, True, [2, 12]),
        # Outputs that are no multiple of the kernels', as in Whisper's head.
        (153, 64, True, [1, 12]),
        (65, 64, False, [3]),
        # The real decoder's widths, whose inputs take several blocks.
        (128, 3584, True, [1, 4, 12, 50]),
        (64, 18944, False, [1, 12, 50]),
    ],
)
def test_product_is_float32s_rounded(isa, packed, outputs, inputs, bias, row_counts):
    layer, formula = make_layer(outputs, inputs, packed, bias)
    for rows in row_counts:
        x = torch.randn(rows, inputs).bfloat16()
        with torch.profiler.profile() as profile:
            actual = run(layer, x)
        assert "_C::baseline_linear" in {event.name for event in profile.events()}
        assert_rounded_once(actual, formula(x))


@pytest.mark.parametrize("isa", ISAS, indirect=True)
@BOTH_LAYOUTS
def test_a_row_depends_on_neither_its_batch_nor_the_threads(isa, packed):
    layer, _ = make_layer(1024, 2112, packed)
    x = torch.randn(500, 2112).bfloat16()
    x[1, 7], x[2, 7] = torch.nan, torch.inf
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        together = run(layer, x)
    finally:
        torch.set_num_threads(threads)
    assert together[1].isnan().all() and together[2].isinf().all()
    for row in (0, 3, 249, 250, 499):
        assert torch.equal(run(layer, x[row]), together[row])


@BOTH_LAYOUTS
def test_input_may_be_batched_and_strided(isa, packed):
    layer, formula = make_layer(64, 128, packed)
    x = torch.randn(3, 2, 300).bfloat16().transpose(0, 1)[..., 1:129]
    assert_rounded_once(run(layer, x), formula(x))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("rows", [(0,), (), (1,), (7,), (3, 2)])
def test_float32_goes_through_onednn(isa, bias, rows):
    layer, formula = make_layer(153, 70, True, bias, torch.float32)
    x = torch.randn(*rows, 200)[..., 1:71]
    with torch.profiler.profile() as profile:
        actual = run(layer, x)
    assert "mkldnn::_linear_pointwise" in {event.name for event in profile.events()}
    torch.testing.assert_close(actual, formula(x))


def test_packed_weight_is_the_only_copy(isa):
    layer = torch.nn.Linear(64, 64, dtype=torch.bfloat16)
    original = weakref.ref(layer.weight.untyped_storage())
    assert original() is not None
    dispatch_cpu_unquantized_gemm(layer, remove_weight=True)
    assert original() is None


def test_kept_weight_is_read_where_it_is(isa):
    """As a head's must be, when it is also the embedding or is reloaded."""
    layer, formula = make_layer(64, 64, packed=False, bias=False)
    layer.weight.neg_()
    x = torch.randn(2, 64).bfloat16()
    assert_rounded_once(run(layer, x), -formula(x))


@pytest.mark.parametrize(
    ("isa", "outputs", "inputs", "dtype"),
    [
        ("torch", 64, 64, torch.bfloat16),
        ("torch", 64, 64, torch.float32),
        ("avx2", 32, 64, torch.bfloat16),
        ("avx2", 64, 65, torch.bfloat16),
        ("avx2", 64, 64, torch.float16),
    ],
    indirect=["isa"],
)
def test_other_layers_keep_torchs_product(isa, outputs, inputs, dtype):
    layer, _ = make_layer(outputs, inputs, packed=True, dtype=dtype)
    x = torch.randn(5, inputs).to(dtype)
    assert torch.equal(run(layer, x), layer(x))


@pytest.mark.parametrize(("amx", "packs"), [(True, False), (False, True)])
def test_default_is_the_newest_set_or_torchs_amx(monkeypatch, amx, packs):
    monkeypatch.delenv("VLLM_CPU_ISA", raising=False)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: amx)
    newest = torch.cpu._is_avx512_supported() + torch.cpu._is_avx512_bf16_supported()
    assert select_isa() == ISAS[newest]
    layer, _ = make_layer(64, 64, packed=True)
    assert (layer.weight.ndim == 4) == packs


def test_unknown_instruction_set_is_refused_with_the_choices(monkeypatch):
    monkeypatch.setenv("VLLM_CPU_ISA", "sse2")
    with pytest.raises(ValueError, match="VLLM_CPU_ISA is 'sse2'.* auto, torch, avx2"):
        select_isa()


@pytest.mark.parametrize(
    ("x", "bias", "message"),
    [
        (torch.ones(1, 64), None, "input must be BF16"),
        (torch.ones(1, 128).bfloat16(), None, "last dimension of 64"),
        (torch.ones(1, 64).bfloat16(), torch.ones(63).bfloat16(), "bias must be 64"),
    ],
)
def test_operands_that_do_not_fit_are_refused(isa, x, bias, message):
    layer, _ = make_layer(64, 64, packed=True)
    with pytest.raises(RuntimeError, match=message):
        layer.cpu_linear(x, layer.weight, bias)


@BOTH_LAYOUTS
def test_product_is_traced_whole_for_any_number_of_rows(isa, packed):
    layer, formula = make_layer(128, 64, packed)
    traced = torch.compile(
        lambda x: run(layer, x)[:, -1], backend="aot_eager", fullgraph=True
    )
    for rows in (2, 5):
        x = torch.randn(rows, 64).bfloat16()
        assert_rounded_once(traced(x), formula(x)[:, -1])


@pytest.mark.parametrize("isa", ["torch", *ISAS], indirect=True)
@pytest.mark.parametrize(
    ("heads", "head_size", "dtype"),
    [
        ((28, 4), 128, torch.bfloat16),
        ((2, 2), 32, torch.bfloat16),
        ((4, 2), 32, torch.float32),
    ],
)
def test_attention_passes_upstreams_check(isa, heads, head_size, dtype):
    varlen_with_paged_kv(
        seq_lens=[(1, 1500), (75, 300), (1, 1), (13, 13)],
        num_heads=heads,
        head_size=head_size,
        sliding_window=None,
        dtype=dtype,
        block_size=128,
        soft_cap=None,
        num_blocks=32,
        use_alibi=False,
        use_sink=False,
        isa="vec",
    )
