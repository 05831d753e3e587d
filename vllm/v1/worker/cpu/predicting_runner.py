# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The standalone CPU runner, with the speculative method `prediction`."""

from dataclasses import replace

import numpy as np
import torch

from vllm.config import VllmConfig
from vllm.v1.core.sched.output import GrammarOutput, SchedulerOutput
from vllm.v1.outputs import DraftTokenIds
from vllm.v1.worker.cpu.input_batch import (
    BatchReqState,
    InputBatch,
    combine_sampled_and_draft_tokens,
)
from vllm.v1.worker.cpu.sampler import SamplerOutput
from vllm.v1.worker.cpu.standalone_model_runner import StandaloneCPUModelRunner
from vllm.v1.worker.gpu.spec_decode.prediction.config import load_template
from vllm.v1.worker.gpu.spec_decode.prediction.search import Search


class PredictingCPUModelRunner(StandaloneCPUModelRunner):
    """It samples after each drafted token, and keeps the samples up to the first one
    that differs from the draft. So every token is the sampler's own."""

    def __init__(self, vllm_config: VllmConfig, device: torch.device) -> None:
        super().__init__(vllm_config, device)
        model = self.model_config
        for feature, is_used in {
            "pipeline parallelism": self.use_pp,
            "models with recurrent state": model.is_hybrid or model.is_attention_free,
            "fast prefill": self.cache_config.kv_sharing_fast_prefill,
            "watermarks": vllm_config.watermark_config is not None,
            "trace replay": model.enable_trace_replay,
            "sampling masks": model.return_sampling_mask,
        }.items():
            if is_used:
                raise ValueError(f"On this CPU, predictions do not support {feature}.")
        self._template = load_template(model)
        self._searches: dict[int, Search] = {}
        self._width = 0
        # [num_reqs, width + 1]: the drafts that this step verifies, padded with -1.
        self._scheduled = torch.empty(0)
        self._drafts: DraftTokenIds | None = None

    def add_requests(self, scheduler_output: SchedulerOutput) -> None:
        super().add_requests(scheduler_output)
        for request in scheduler_output.scheduled_new_reqs:
            params = request.sampling_params
            ids = (params.prediction_token_ids if params else None) or []
            slot = self.req_states.req_id_to_index[request.req_id]
            self._searches[slot] = Search(
                np.array(ids[: self.max_model_len], np.int32),
                self._template,
                int(self.req_states.prompt_len_np[slot]),
            )

    def prepare_inputs(
        self, scheduler_output: SchedulerOutput, batch_req_state: BatchReqState
    ) -> InputBatch:
        batch = super().prepare_inputs(scheduler_output, batch_req_state)
        self._width = scheduler_output.num_spec_tokens_to_schedule
        if not (drafts := scheduler_output.scheduled_spec_decode_tokens):
            return batch
        rows = [drafts.get(req_id, []) for req_id in batch.req_ids]
        counts = torch.tensor([len(row) + 1 for row in rows])
        most = int(counts.max())
        self._scheduled = torch.tensor([row + [-1] * (most - len(row)) for row in rows])
        by_slot = self._scheduled.new_zeros(self.max_num_reqs, most)
        by_slot[batch.idx_mapping] = self._scheduled.clamp(min=0)
        offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()
        logits_indices = combine_sampled_and_draft_tokens(
            batch.input_ids,
            batch.idx_mapping,
            self.req_states.last_sampled_tokens,
            batch.query_start_loc,
            batch.seq_lens,
            self.req_states.prefill_len,
            by_slot,
            offsets,
            int(offsets[-1]),
        )
        return replace(
            batch,
            expanded_idx_mapping=batch.idx_mapping.repeat_interleave(counts),
            expanded_local_pos=torch.cat([torch.arange(n) for n in counts]).int(),
            logits_indices=logits_indices,
            cu_num_logits=offsets,
            cu_num_logits_np=offsets.numpy(),
        )

    def sample(
        self,
        hidden_states: torch.Tensor,
        input_batch: InputBatch,
        grammar_output: GrammarOutput | None,
    ) -> tuple[SamplerOutput, torch.Tensor, torch.Tensor]:
        if grammar_output and (ids := grammar_output.structured_output_request_ids):
            assert self.structured_outputs_worker is not None
            stride = len(grammar_output.grammar_bitmask) // len(ids)
            self.structured_outputs_worker.mask_stride = stride
        output, *_ = super().sample(hidden_states, input_batch, grammar_output)
        if len(input_batch.logits_indices) > input_batch.num_reqs:
            offsets = input_batch.cu_num_logits.long()
            rows = offsets[:-1, None] + torch.arange(self._scheduled.shape[1])
            sampled = output.sampled_token_ids[rows.clamp(max=offsets[-1] - 1), 0]
            accepted = (sampled == self._scheduled).cumprod(1).sum(1)
            output.sampled_token_ids = sampled
            output.num_sampled += accepted
            output.num_rejected -= accepted
            if output.num_nans is not None:
                output.num_nans = output.num_nans[offsets[:-1]]
        return output, output.num_sampled, output.num_rejected

    def postprocess_sampled(
        self,
        idx_mapping: torch.Tensor,
        sampled_tokens: torch.Tensor,
        num_sampled: torch.Tensor,
        num_rejected: torch.Tensor,
        query_start_loc: torch.Tensor | None = None,
    ) -> None:
        super().postprocess_sampled(
            idx_mapping, sampled_tokens, num_sampled, num_rejected, query_start_loc
        )
        states, self._drafts = self.req_states, DraftTokenIds([], [])
        for slot, num_new in zip(idx_mapping.tolist(), num_sampled.tolist()):
            if num_new and self._width:
                tokens = states.all_token_ids[slot, : states.total_len[slot]].numpy()
                draft, likely = self._searches[slot].propose(tokens, self._width)
                # Each drafted token costs time here, so only the likely ones are kept.
                # A prompt's multimodal placeholders may lie outside the vocabulary.
                kept = [min(token, self.vocab_size - 1) for token in draft[:likely]]
                self._drafts.req_ids.append(states.index_to_req_id[slot])
                self._drafts.draft_token_ids.append(kept)

    def take_draft_token_ids(self) -> DraftTokenIds | None:
        drafts, self._drafts = self._drafts, None
        return drafts
