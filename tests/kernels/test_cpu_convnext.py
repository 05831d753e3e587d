# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The ConvNeXt ops, in each instruction set, against torch in float32."""

from functools import partial
from itertools import accumulate, pairwise

import pytest
import torch
import torch.nn.functional as F

from vllm.platforms import CpuArchEnum, current_platform

if not current_platform.is_cpu() or (
    current_platform.get_cpu_architecture() != CpuArchEnum.X86
):
    pytest.skip("The ops are for x86 CPUs", allow_module_level=True)

current_platform.import_kernels()

EPS = 1e-5
DTYPES = [torch.float32, torch.bfloat16]
# Recordings shorter than the context, and ones that end around a vector or a group.
LENGTHS = [1, 2, 61, 1, 15, 17, 0, 5, 130, 3]
# One call, and calls that are shorter than the context or cut beside a start.
CUTS = [[], [1, 2, 5, 6, 64, 66, 80, 103, 232]]


@pytest.fixture(params=["avx2", "avx512", "avx512_bf16"])
def isa(request):
    flag = {"avx512": "avx512_bw"}.get(request.param, request.param)
    if not torch.cpu.get_capabilities().get(flag):
        pytest.skip(f"This CPU lacks {request.param}")
    return request.param


@pytest.fixture(autouse=True)
def seeded_on_three_threads():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(threads)


def conv_weights(inputs, outputs, context):
    size = inputs * (context + 1)
    return dict(
        weight=torch.randn(outputs, size) / size**0.5, bias=torch.randn(outputs)
    )


def conv_reference(x, weight, bias):
    weight = weight.view(len(weight), -1, x.shape[1]).mT
    return F.conv1d(F.pad(x.T, (weight.shape[-1] - 1, 0)), weight, bias).T


def block_weights(width, hidden, context):
    vectors = ["norm", "mixer_bias", "gamma", "ffn_norm", "down_bias", "ffn_gamma"]
    return dict(
        {name: torch.randn(width) for name in vectors},
        mixer=torch.randn(width, 1, context + 1) / 2,
        up=torch.randn(hidden, width) / width**0.5,
        up_bias=torch.randn(hidden),
        down=torch.randn(width, hidden) / hidden**0.5,
    )


def block_reference(x, **w):
    width, _, taps = w["mixer"].shape
    y = F.pad(F.rms_norm(x, [width], w["norm"], EPS).T, (taps - 1, 0))
    x = x + w["gamma"] * F.conv1d(y, w["mixer"], w["mixer_bias"], groups=width).T
    y = F.linear(F.rms_norm(x, [width], w["ffn_norm"], EPS), w["up"], w["up_bias"])
    return x + w["ffn_gamma"] * F.linear(F.gelu(y), w["down"], w["down_bias"])


conv = torch.ops._C.convnext_conv
block = partial(torch.ops._C.convnext_block, eps=EPS)


def cast(weights, dtype):
    return {name: weight.to(dtype) for name, weight in weights.items()}


def in_calls(op, x, context, cuts):
    starts = [0, *accumulate(LENGTHS[:-1])]
    # Nothing may be read from before a recording's start.
    tail = x.new_full((context, x.shape[1]), torch.nan)
    return torch.cat(
        [
            op(x[a:b], tail, [start - a for start in starts if a <= start < b])
            for a, b in pairwise([0, *cuts, len(x)])
        ]
    )


def check(op, reference, weights, width, context, dtype, isa):
    x, weights = torch.randn(sum(LENGTHS), width).to(dtype), cast(weights, dtype)

    def expected(dtype):
        recordings = filter(len, x.to(dtype).split(LENGTHS))
        return torch.cat([reference(r, **cast(weights, dtype)) for r in recordings])

    op = partial(op, **weights, isa=isa)
    whole, in_parts = (in_calls(op, x, context, cuts) for cuts in CUTS)
    torch.testing.assert_close(in_parts, whole, atol=0, rtol=0)
    exact = expected(torch.float32)
    if dtype == torch.float32:
        torch.testing.assert_close(whole, exact, atol=5e-5, rtol=1e-5)
    else:
        torch.testing.assert_close(whole.float(), exact, atol=5e-2, rtol=1e-2)
        assert (whole - exact).norm() <= 1.001 * (expected(dtype) - exact).norm()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("inputs", "outputs", "context"),
    [(1, 32, 6), (3, 5, 2), (64, 64, 1), (5, 101, 1), (18, 9, 0), (1030, 200, 1)],
)
def test_conv_agrees(inputs, outputs, context, dtype, isa):
    weights = conv_weights(inputs, outputs, context)
    check(conv, conv_reference, weights, inputs, context, dtype, isa)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("width", "hidden", "context"),
    [(2, 8, 6), (3, 12, 2), (32, 128, 6), (50, 99, 0), (100, 202, 9), (272, 1090, 6)],
)
def test_block_agrees(width, hidden, context, dtype, isa):
    weights = block_weights(width, hidden, context)
    check(block, block_reference, weights, width, context, dtype, isa)


@pytest.mark.parametrize(
    ("dtype", "atol", "rtol"),
    [(torch.float32, 2e-6, 2e-7), (torch.bfloat16, 1.1e-4, 2**-7)],
)
def test_gelu_is_exact_to_the_dtype(dtype, atol, rtol, isa):
    """With no input and an identity after it, the block is the GELU of a bias."""
    width = 512
    values = torch.cat(
        [torch.linspace(-9, 9, width - 4), torch.tensor([0, 1e30, -1e30, 50])]
    )
    weights = {k: w.zero_() for k, w in block_weights(width, width, 0).items()}
    weights.update(up_bias=values, down=torch.eye(width), ffn_gamma=torch.ones(width))
    x = torch.zeros(1, width, dtype=dtype)
    (result,) = block(x, x[:0], [0], **cast(weights, dtype), isa=isa)
    exact = F.gelu(values.to(dtype).double())
    torch.testing.assert_close(result.double(), exact, atol=atol, rtol=rtol)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("op", "weights"),
    [(conv, partial(conv_weights, 6, 8)), (block, partial(block_weights, 6, 24))],
)
def test_a_nan_stays_in_its_recording(op, weights, dtype, isa):
    x = torch.randn(sum(LENGTHS), 6).to(dtype)
    for recording in x.split(LENGTHS)[::2]:
        recording.fill_(torch.nan)
    result = in_calls(partial(op, **cast(weights(6), dtype), isa=isa), x, 6, CUTS[1])
    assert result.isnan().all(1).tolist() == x.isnan().all(1).tolist()
    assert result[x.isfinite().all(1)].isfinite().all()


def test_no_rows_leave_the_tail():
    tail = torch.ones(1, 4)
    result = conv(torch.empty(0, 4), tail, [], **conv_weights(4, 8, 1), isa="avx2")
    assert result.shape == (0, 8) and tail.eq(1).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(isa="neon"), "no instruction set named 'neon'"),
        (dict(x=torch.ones(5, 4).half()), "float32 or bfloat16"),
        (dict(x=torch.ones(4, 5).T), "x must be contiguous"),
        (dict(x=torch.ones(5, 1, 4)), "x must have the shape"),
        (dict(tail=torch.ones(6, 3)), "tail must have the shape"),
        (dict(tail=torch.ones(5, 4)), "mixer must have the shape"),
        (dict(down=torch.ones(4, 15)), "weight must have the shape"),
        (dict(gamma=torch.ones(4).bfloat16()), "gamma must have the dtype"),
        (dict(starts=[2, 1]), "starts must be"),
        (dict(starts=[-1]), "starts must be"),
        (dict(starts=[5]), "starts must be"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(change, message):
    arguments = dict(x=torch.ones(5, 4), tail=torch.ones(6, 4), starts=[0], isa="avx2")
    with pytest.raises(RuntimeError, match=message):
        block(**arguments | block_weights(4, 16, 6) | change)
