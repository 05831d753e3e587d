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

from . import search, template
from .config import load_template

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
_REACH = tl.constexpr(search.REACH)
_CATCH_UP = tl.constexpr(search.CATCH_UP)
_SIZE = tl.constexpr(template.SIZE)
_VALUE_SIZE = tl.constexpr(template.VALUE_SIZE)
_VALUES = tl.constexpr(template.NAMES * template.VALUE_SIZE)
_END = tl.constexpr(template.END)
_OUTSIDE = tl.constexpr(template.OUTSIDE)
# The places that a program scores at once.
_BLOCK = tl.constexpr(4096)
# A request's state is its prediction's length, and then what a `Search` keeps: tokens
# seen, place, anchor, run, the cursor's entry and offset, and whether the prediction
# has erred. After those come the values.
_HEADER = tl.constexpr(8)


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


@triton.jit
def _pick(vector: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, vector.shape[0]) == index, vector, 0))


@triton.jit
def _find(source: tl.tensor, first: tl.tensor, token: tl.tensor) -> tl.tensor:
    """How far `token` is from `first` in `source`, or `_REACH` if it is not near."""
    distance = tl.arange(0, source.shape[0]) - first
    is_near = (source == token) & (distance >= 0) & (distance < _REACH)
    return tl.min(tl.where(is_near, distance, _REACH))


@triton.jit
def _value_index(field: tl.tensor, offset: tl.tensor) -> tl.tensor:
    return (-2 - field) // 2 * _VALUE_SIZE + offset


@triton.jit
def _advance(
    entries: tl.tensor,
    entry: tl.tensor,
    offset: tl.tensor,
    previous: tl.tensor,
    token: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """`Template.advance`."""
    expected = tl.load(entries + entry)
    is_field = expected < _END
    closes = tl.load(entries + entry + 1, is_field, other=_END) == token
    stays = is_field & (offset < _VALUE_SIZE - 1) & ~closes
    if closes:
        entry += 2
    elif expected == token:
        entry += 1
    elif ~stays:
        lanes = tl.arange(0, _SIZE)
        before = tl.load(entries + lanes)
        fits = tl.load(entries + lanes + 1, lanes < _OUTSIDE, other=_END) == token
        fits &= (before == previous) | (before == _END)
        entry = tl.min(tl.where(fits, lanes + 2, _OUTSIDE))
    return entry, tl.where(stays, offset + 1, 0)


@triton.jit
def _remember(
    entries: tl.tensor,
    values: tl.tensor,
    entry: tl.tensor,
    offset: tl.tensor,
    token: tl.tensor,
) -> tl.tensor:
    """`Template.remember`."""
    field = tl.load(entries + entry)
    if field < _END:
        ahead = tl.arange(0, _VALUES) - _value_index(field, offset)
        if token == tl.load(entries + entry + 1):
            is_rest = (ahead >= 0) & (ahead + offset < _VALUE_SIZE)
            values = tl.where(is_rest, _END, values)
        else:
            values = tl.where(ahead == 0, token, values)
    return values


@triton.jit
def _draft(
    entries: tl.tensor,
    values: tl.tensor,
    entry: tl.tensor,
    offset: tl.tensor,
    previous: tl.tensor,
    source: tl.tensor,
    is_predicted: tl.tensor,
    WIDTH_BLOCK: tl.constexpr,
) -> tl.tensor:
    """`Search._draft`. `source` is padded with ends, and the result with zeros."""
    draft = tl.zeros((WIDTH_BLOCK,), tl.int32)
    taken = tl.zeros_like(entry)
    for index in range(WIDTH_BLOCK):
        expected = tl.load(entries + entry)
        token = tl.where(expected == _END, _pick(source, taken), expected)
        value = tl.full((), _END, tl.int32)
        if expected < _END:
            token = tl.load(entries + entry + 1)
            has_field = _find(source, taken, token) < _REACH
            if is_predicted & ((expected & 1) == 0) & has_field:
                token = _pick(source, taken)
            else:
                value = _pick(values, _value_index(expected, offset))
                token = tl.where(value == _END, token, value)
        if token != _END:
            distance = _find(source, taken, token)
            taken += tl.where((value == _END) & (distance < _REACH), distance + 1, 0)
            draft = tl.where(tl.arange(0, WIDTH_BLOCK) == index, token, draft)
            entry, offset = _advance(entries, entry, offset, previous, token)
            previous = token
    return draft


@triton.jit(do_not_specialize_on_alignment=["slots", "num_sampled"])
def _propose_kernel(
    drafts: tl.tensor,  # [num_reqs, WIDTH], the output
    states: tl.tensor,  # [max_num_reqs, _HEADER + _VALUES]
    entries: tl.tensor,  # [_SIZE]
    guess: int,
    predictions: tl.tensor,  # [max_num_reqs, max_model_len]
    predictions_stride: int,
    all_tokens: tl.tensor,  # [max_num_reqs, max_model_len]
    all_tokens_stride: int,
    total_len: tl.tensor,  # [max_num_reqs]
    slots: tl.tensor,  # [num_reqs]
    num_sampled: tl.tensor,  # [num_reqs]
    vocab_size: int,
    WIDTH: tl.constexpr,
    WIDTH_BLOCK: tl.constexpr,
) -> None:
    """`Search.propose`. One program drafts for one request."""
    index = tl.program_id(0)
    slot = tl.load(slots + index).to(tl.int64)
    # A request that is still in prefill has no use for a draft.
    if tl.load(num_sampled + index) > 0:
        state = states + slot * (_HEADER + _VALUES)
        prediction = predictions + slot * predictions_stride
        tokens = all_tokens + slot * all_tokens_stride
        num_tokens = tl.load(total_len + slot)
        length = tl.load(state)
        num_new = num_tokens - tl.load(state + 1)
        expected = tl.load(state + 2) + num_new
        run = tl.load(state + 4)
        moves = (run >= 0) & (run + num_new - 1 >= _ANCHOR_RUN)
        anchor = tl.where(moves, expected - 1, tl.load(state + 3))

        entry, offset = tl.load(state + 5), tl.load(state + 6)
        has_erred = tl.load(state + 7) != 0
        values = tl.load(state + _HEADER + tl.arange(0, _VALUES))
        first = num_tokens - tl.minimum(num_new, _CATCH_UP)
        last = tl.load(tokens + first - 1)
        for position in range(first, num_tokens):
            token = tl.load(tokens + position)
            values = _remember(entries, values, entry, offset, token)
            entry, offset = _advance(entries, entry, offset, last, token)
            last = token

        own_score, start, own_run = _best_place(
            tokens, num_tokens, tokens, num_tokens, expected, anchor, True
        )
        score, place, run = _best_place(
            prediction, length, tokens, num_tokens, expected, anchor, False
        )
        run = tl.where(score >= own_score, run, -1)
        is_inside = tl.load(entries + entry) != _END
        has_erred |= is_inside & (run <= 0)
        tl.store(state + 1, num_tokens)
        tl.store(state + 2, place)
        tl.store(state + 3, anchor)
        tl.store(state + 4, run)
        tl.store(state + 5, entry)
        tl.store(state + 6, offset)
        tl.store(state + 7, has_erred.to(tl.int32))
        tl.store(state + _HEADER + tl.arange(0, _VALUES), values)

        is_predicted = (length > 0) & ((run >= 0) | is_inside)
        ahead = tl.arange(0, WIDTH_BLOCK * _REACH)
        if is_predicted:
            source = tl.load(prediction + place + ahead, place + ahead < length, _END)
        elif is_inside | (own_run > 0) | (guess == _OUTSIDE):
            source = tl.load(tokens + start + ahead % (num_tokens - start))
            source = tl.maximum(source, 0)
        else:
            source = tl.full((WIDTH_BLOCK * _REACH,), _END, tl.int32)
            entry = tl.zeros_like(entry) + guess
        lanes = tl.arange(0, WIDTH_BLOCK)
        if is_predicted & ~has_erred:
            draft = tl.load(prediction + place + lanes, place + lanes < length, 0)
        else:
            draft = _draft(
                entries, values, entry, offset, last, source, is_predicted, WIDTH_BLOCK
            )
        # A prompt's multimodal placeholders may lie outside the vocabulary.
        draft = tl.minimum(draft, vocab_size - 1)
        tl.store(drafts + index * WIDTH + lanes, draft, lanes < WIDTH)


class PredictionSpeculator(BaseSpeculator):
    def __init__(
        self, vllm_config: VllmConfig, device: torch.device, req_states: "RequestState"
    ) -> None:
        self._requests = req_states
        self._template = load_template(vllm_config.model_config)
        self._entries = torch.tensor(self._template.entries, dtype=torch.int32).to(
            device
        )
        count, self._longest = req_states.max_num_reqs, req_states.max_model_len
        shape = count, _HEADER.value + _VALUES.value
        self._states = StagedWriteTensor(shape, torch.int32, device)
        # Like the requests' own tokens, these stay in host memory. A step reads 4 bytes
        # for each token from there, and tens of kilobytes from the KV cache.
        self._predictions = StagedWriteTensor(
            (count, self._longest), torch.int32, device, uva_instead_of_gpu=True
        )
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

    def _write_added(self) -> None:
        """Staged only now, because a slot can change hands between two proposals."""
        for slot, prediction in self._added.items():
            seen = int(self._requests.prompt_len.np[slot])
            state = [len(prediction), seen, 0, 0, -1, 0, 0, 0, *self._template.values]
            self._states.stage_write(slot, 0, state)
            self._predictions.stage_write(slot, 0, prediction)
        self._added.clear()
        self._states.apply_write()
        self._predictions.apply_write()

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
        num_speculative_tokens: int | None = None,
        **kwargs: Any,
    ) -> torch.Tensor:
        requests, width = self._requests, self._requests.num_speculative_steps
        drafts = requests.draft_tokens.new_zeros(input_batch.num_reqs, width)
        if dummy_run or num_speculative_tokens == 0:
            return drafts
        self._write_added()
        _propose_kernel[(input_batch.num_reqs,)](
            drafts,
            self._states.gpu,
            self._entries,
            self._template.guess,
            self._predictions.gpu,
            self._predictions.gpu.stride(0),
            requests.all_token_ids.gpu,
            requests.all_token_ids.gpu.stride(0),
            requests.total_len.gpu,
            input_batch.idx_mapping,
            num_sampled,
            requests.vocab_size,
            WIDTH=width,
            WIDTH_BLOCK=triton.next_power_of_2(width),
            num_warps=16,
        )
        return drafts
