# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The encoder's tests again, on the native CPU ops in each instruction set."""

import pytest
import torch

from benchmarks.vibevoice_asr.standalone import encoder_module, load_kernels, native

from .test_encoder import (  # noqa: F401
    DEVICE,
    WIDE,
    Calls,
    exact_inference,
    pair,
    test_a_cpu_needs_no_more_for_three_minutes_than_for_one,
    test_a_pass_leaves_the_weights_as_loaded_and_follows_updates,
    test_any_span_equals_that_part_of_the_whole,
    test_bf16_errs_no_more_than_transformers,
    test_bf16_weights_err_no_more_in_tiles_and_batches,
    test_extra_memory_does_not_grow_with_the_recording,
    test_full_size_encoder_agrees,
    test_nothing_of_one_recording_reaches_the_next,
    test_result_depends_on_neither_tiling_nor_batch,
    waveforms,
)

load_kernels()


@pytest.fixture(params=native.supported_isas(), autouse=True)
def kernels(request, monkeypatch):
    if not (DEVICE == "cpu" and native.is_loaded()):
        pytest.skip("The native ops need a CPU build of vLLM")
    monkeypatch.setattr(native, "ISA", request.param)
    monkeypatch.setattr(encoder_module.encoder, "TiledForward", native.NativeForward)


@pytest.mark.parametrize(
    ("dtype", "amx", "convs", "blocks"),
    [
        (torch.float32, True, 8, 7),
        (torch.bfloat16, False, 8, 7),
        # The first four stages, and the head.
        (torch.bfloat16, True, 5, 4),
        (torch.float16, False, 0, 0),
    ],
)
def test_a_cpu_runs_a_layer_as_one_native_op(dtype, amx, convs, blocks, monkeypatch):
    monkeypatch.setattr(native, "_HAS_AMX", amx)
    ours = pair(WIDE)[0].to(dtype)
    with Calls() as calls:
        ours(waveforms(3200, 100, 6400))
    counts = [calls.names.count(f"_C.convnext_{op}") for op in ("conv", "block")]
    assert counts == [convs, blocks]
