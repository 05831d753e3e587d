# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A worker extension that makes a model of any weights read out a given transcript.

The model does all of its work, and then the scripted token's logit is raised. A pass
gets the transcript itself, and a draft's window gets its part of a changed copy.
"""

from pathlib import Path
from random import Random
from typing import Any

import regex as re
import torch

from vllm.entrypoints.speech_to_text.segments.adapters.vibevoice_asr.answer import (
    write_answer,
)
from vllm.tokenizers import cached_tokenizer_from_config

from .drafts import between, load_segments, with_changes
from .encoder_timer import EncoderTimer
from .scripted import END

SCRIPT = "script.json"
_FRAMES_PER_SECOND = 7.5


class Reader(EncoderTimer):
    model_config: Any

    def _get_answer(self, request: Any) -> list[int]:
        segments = load_segments(Path(self.model_config.model, SCRIPT))
        # The hashes of a drafted recording's items end in their frames.
        hashes = " ".join(feature.identifier for feature in request.mm_features)
        frames = re.findall(r":(\d+)-(\d+)\b", hashes)
        if frames and request.sampling_params.prediction_token_ids is None:
            start, end = (
                int(frame) / _FRAMES_PER_SECOND
                for frame in (frames[0][0], frames[-1][1])
            )
            segments = between(with_changes(segments, Random(0)), start, end)
        tokenizer = cached_tokenizer_from_config(self.model_config)
        answer = tokenizer.encode(write_answer(segments) + END)
        return [*request.prompt_token_ids, *answer]

    def start_reading(self) -> None:
        runner, scripts = self.model_runner, {}
        add_requests, sample = runner.add_requests, runner.sample
        compute_logits = runner.model.compute_logits
        wanted: list[int] = []

        def add_scripts(step: Any) -> None:
            add_requests(step)
            for request in step.scheduled_new_reqs:
                slot = runner.req_states.req_id_to_index[request.req_id]
                scripts[slot] = self._get_answer(request)

        def sample_script(hidden: torch.Tensor, batch: Any, *args: Any) -> Any:
            positions = batch.positions[batch.logits_indices].tolist()
            wanted[:] = [
                scripts[slot][min(position + 1, len(scripts[slot]) - 1)]
                for slot, position in zip(
                    batch.expanded_idx_mapping.tolist(), positions
                )
            ]
            return sample(hidden, batch, *args)

        def raise_logits(hidden: torch.Tensor) -> torch.Tensor:
            logits: torch.Tensor = compute_logits(hidden)
            logits[range(len(wanted)), wanted] = 1e4
            return logits

        runner.add_requests, runner.sample = add_scripts, sample_script
        runner.model.compute_logits = raise_logits
