# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Drafts on the device, by the rules in `search.py`, and never waits for the host."""

from typing import TYPE_CHECKING, Any

import torch

from vllm.config import VllmConfig
from vllm.triton_utils import tl, triton
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.worker.gpu.buffer_utils import StagedWriteTensor
from vllm.v1.worker.gpu.input_batch import InputBatch
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from . import search

if TYPE_CHECKING:
    from vllm.config.compilation import CUDAGraphMode
    from vllm.v1.worker.gpu.states import RequestState

_WINDOW = tl.constexpr(search.WINDOW)
_LAST_POINTS = tl.constexpr(search.LAST_POINTS)
_RUN_POINTS = tl.constexpr(search.RUN_POINTS)
_RUN = tl.constexpr(search.RUN)
_SKIP_COST = tl.constexpr(search.SKIP_COST)
_ANCHOR_COST = tl.constexpr(search.ANCHOR_COST)
_FAR_COST = tl.constexpr(search.FAR_COST)
_HISTORY_COST = tl.constexpr(search.HISTORY_COST)
_ANCHOR_RUN = tl.constexpr(search.ANCHOR_RUN)
# The places that a program scores at once.
_BLOCK = tl.constexpr(4096)
# A request's row holds its prediction's length, the three numbers of a `Search`, and
# then the prediction.
_HEADER = tl.constexpr(4)


@triton.jit
def _doublings(distance: tl.tensor) -> tl.tensor:
    """The exponent of `distance + 1` as a float."""
    return ((distance + 1).to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127


@triton.jit
def _best_place(
    source: tl.tensor,
    length: tl.tensor,
    tokens: tl.tensor,
    num_tokens: tl.tensor,
    expected: tl.tensor,
    anchor: tl.tensor,
    IS_HISTORY: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The score, the place and the run of the last best place in `source`."""
    best = tl.full((_BLOCK,), -(2**62), tl.int64)
    for first in range(0, length, _BLOCK):
        places = first + tl.arange(0, _BLOCK)
        matches = tl.zeros((_BLOCK,), tl.int32)
        run = tl.zeros((_BLOCK,), tl.int32)
        for back in tl.static_range(1, _WINDOW + 1):
            token = tl.load(tokens + num_tokens - back, back <= num_tokens, other=-2)
            inside = (places >= back) & (places < length)
            equal = tl.load(source + places - back, inside, other=-1) == token
            matches += equal.to(tl.int32)
            if back <= _RUN:
                run += (equal & (run == back - 1)).to(tl.int32)
        if IS_HISTORY:
            cost = _HISTORY_COST
        else:
            skip = _doublings(tl.maximum(places - expected, 0)) * _SKIP_COST
            cost = tl.minimum(
                tl.where(places >= expected - 1, skip, _FAR_COST),
                (_doublings(tl.abs(places - anchor - 1)) + 1) * _ANCHOR_COST,
            )
            cost = tl.minimum(cost, _FAR_COST)
        scores = matches + run * _RUN_POINTS + tl.minimum(run, 1) * _LAST_POINTS - cost
        # One number orders the places by score and then by position.
        packed = (scores.to(tl.int64) << 40) | (places.to(tl.int64) << 8) | run
        best = tl.where(places < length, tl.maximum(best, packed), best)
    winner = tl.max(best)
    return winner >> 40, (winner >> 8).to(tl.int32), (winner & 255).to(tl.int32)


@triton.jit(do_not_specialize_on_alignment=["slots", "num_sampled"])
def _propose_kernel(
    drafts: tl.tensor,  # [num_reqs, WIDTH], the output
    rows: tl.tensor,  # [max_num_reqs, _HEADER + max_model_len]
    rows_stride: int,
    all_tokens: tl.tensor,  # [max_num_reqs, max_model_len]
    all_tokens_stride: int,
    total_len: tl.tensor,  # [max_num_reqs]
    slots: tl.tensor,  # [num_reqs]
    num_sampled: tl.tensor,  # [num_reqs]
    vocab_size: int,
    WIDTH: tl.constexpr,
    WIDTH_BLOCK: tl.constexpr,
) -> None:
    """One program searches for one request."""
    index = tl.program_id(0)
    slot = tl.load(slots + index).to(tl.int64)
    num_new = tl.load(num_sampled + index)
    # A request that is still in prefill has no use for a draft.
    if num_new > 0:
        row = rows + slot * rows_stride
        tokens = all_tokens + slot * all_tokens_stride
        num_tokens = tl.load(total_len + slot)
        length = tl.load(row)
        expected = tl.load(row + 1) + num_new
        run = tl.load(row + 3)
        moves = (run >= 0) & (run + num_new - 1 >= _ANCHOR_RUN)
        anchor = tl.where(moves, expected - 1, tl.load(row + 2))

        own_score, start, _ = _best_place(
            tokens, num_tokens, tokens, num_tokens, expected, anchor, True
        )
        score, place, run = _best_place(
            row + _HEADER, length, tokens, num_tokens, expected, anchor, False
        )
        is_predicted = score >= own_score
        tl.store(row + 1, place)
        tl.store(row + 2, anchor)
        tl.store(row + 3, tl.where(is_predicted, run, -1))

        offsets = tl.arange(0, WIDTH_BLOCK)
        own = tl.load(tokens + start + offsets % (num_tokens - start))
        inside = place + offsets < length
        predicted = tl.load(row + _HEADER + place + offsets, inside, other=0)
        draft = tl.where(is_predicted, predicted, own)
        # A prompt's multimodal placeholders may lie outside the vocabulary.
        draft = tl.where((draft >= 0) & (draft < vocab_size), draft, 0)
        tl.store(drafts + index * WIDTH + offsets, draft, offsets < WIDTH)


class PredictionSpeculator(BaseSpeculator):
    def __init__(
        self, vllm_config: VllmConfig, device: torch.device, req_states: "RequestState"
    ) -> None:
        self._states = req_states
        self._longest = req_states.max_model_len
        shape = req_states.max_num_reqs, _HEADER.value + self._longest
        self._rows = StagedWriteTensor(shape, torch.int32, device)
        self._added: dict[int, list[int]] = {}

    def init_cudagraph_manager(self, cudagraph_mode: "CUDAGraphMode") -> None:
        pass

    def capture(self) -> None:
        pass

    def add_request(self, req_index: int, new_req_data: NewRequestData) -> None:
        """After a preemption the search starts anew, and finds its place again."""
        params = new_req_data.sampling_params
        prediction = params.prediction_token_ids if params else None
        self._added[req_index] = (prediction or [])[: self._longest]

    @torch.inference_mode()
    def propose(  # type: ignore[override]
        self,
        input_batch: InputBatch,
        attn_metadata: Any,
        slot_mappings: Any,
        last_hidden_states: torch.Tensor,
        aux_hidden_states: list[torch.Tensor] | None,
        num_sampled: torch.Tensor,
        *args: Any,
        dummy_run: bool = False,
        **kwargs: Any,
    ) -> torch.Tensor:
        states, width = self._states, self._states.num_speculative_steps
        drafts = states.draft_tokens.new_zeros(input_batch.num_reqs, width)
        if dummy_run:
            return drafts
        # Staged only now, because a slot can change hands between two proposals.
        for slot, prediction in self._added.items():
            self._rows.stage_write(slot, 0, [len(prediction), 0, 0, -1, *prediction])
        self._added.clear()
        self._rows.apply_write()
        _propose_kernel[(input_batch.num_reqs,)](
            drafts,
            self._rows.gpu,
            self._rows.gpu.stride(0),
            states.all_token_ids.gpu,
            states.all_token_ids.gpu.stride(0),
            states.total_len.gpu,
            input_batch.idx_mapping,
            num_sampled,
            states.vocab_size,
            WIDTH=width,
            WIDTH_BLOCK=triton.next_power_of_2(width),
            num_warps=16,
        )
        return drafts
