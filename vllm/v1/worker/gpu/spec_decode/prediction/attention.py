# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Lets FlashAttention 2 split the KV cache in a step that verifies drafts.

It shares a request's cache between thread blocks only if the request has one query
token. With more, each head walks through the whole cache alone, so a long context
leaves most of the GPU idle. But all tokens of a step see all that came before the step.
For that part, they can pass as further heads of a single token.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch

from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionType
from vllm.v1.attention.backends import fa_utils
from vllm.v1.attention.ops.merge_attn_states import merge_attn_states

from .config import uses_predictions

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.attention.backends.flash_attn import (
        FlashAttentionImpl,
        FlashAttentionMetadata,
    )


@dataclass
class DraftAttention:
    attend: Callable[..., tuple[torch.Tensor, torch.Tensor]]
    """`flash_attn_varlen_func` with the layer's settings. It also returns the LSE."""
    longest: int
    """The most tokens that a request with a draft has in a step."""

    @classmethod
    def create(
        cls, layer: "FlashAttentionImpl", config: "VllmConfig | None"
    ) -> "DraftAttention | None":
        """With a window or ALiBi, a step of one token is not split either."""
        if not (
            config
            and uses_predictions(config.speculative_config)
            and current_platform.is_cuda()
            and layer.vllm_flash_attn_version == 2
            and layer.attn_type == AttentionType.DECODER
            and layer.sliding_window == (-1, -1)
            and layer.alibi_slopes is None
            and layer.kv_sharing_target_layer_name is None
            and layer.dcp_world_size == 1
            and not layer.batch_invariant_enabled
        ):
            return None
        attend = partial(
            fa_utils.flash_attn_varlen_func,
            softmax_scale=layer.scale,
            softcap=layer.logits_soft_cap,
            return_softmax_lse=True,
            fa_version=2,
        )
        return cls(attend, config.num_speculative_tokens + 1)

    def takes(self, metadata: "FlashAttentionMetadata") -> bool:
        """Whether each request has the same few tokens, as in a step with drafts."""
        width = metadata.max_query_len
        return (
            1 < width <= self.longest
            and metadata.causal is True
            and metadata.num_actual_tokens == width * len(metadata.seq_lens)
        )

    def forward(
        self,
        query: torch.Tensor,
        new: tuple[torch.Tensor, torch.Tensor],
        cached: tuple[torch.Tensor, torch.Tensor],
        metadata: "FlashAttentionMetadata",
        output: torch.Tensor,
    ) -> torch.Tensor:
        """`new` has the step's keys and values, and `cached` the paged cache's. No
        shape depends on a tensor's values, so a CUDA graph can replay this."""
        count, width = len(metadata.seq_lens), metadata.max_query_len
        tokens, (_, heads, size) = count * width, query.shape
        query, kv_heads = query[:tokens], cached[0].shape[2]
        # Unlike the metadata's, these offsets give rows to a graph's padding too.
        starts = torch.arange(count + 1, dtype=torch.int32, device=query.device)

        # Heads with the same keys are adjacent: [count, kv_heads, width, group, size].
        folded = query.reshape(count, width, kv_heads, -1, size).transpose(1, 2)
        context = metadata.seq_lens - width
        past, past_lse = self.attend(
            folded.reshape(count, width * heads, size),
            *cached,
            cu_seqlens_q=starts,
            max_seqlen_q=1,
            # For a request with no keys, the kernel can overwrite another one's LSE.
            seqused_k=context.clamp(min=1),
            max_seqlen_k=metadata.max_seq_len,
            block_table=metadata.block_table,
        )
        past = past.reshape(folded.shape).transpose(1, 2).contiguous().view(query.shape)
        past_lse = past_lse.masked_fill(context < 1, -torch.inf)
        # From [kv_heads, width, group, count] to [heads, tokens].
        past_lse = past_lse.reshape(kv_heads, width, -1, count).permute(0, 2, 3, 1)
        past_lse = past_lse.contiguous().view(heads, tokens)

        starts = starts * width
        own, own_lse = self.attend(
            query,
            *(tensor[:tokens] for tensor in new),
            cu_seqlens_q=starts,
            max_seqlen_q=width,
            cu_seqlens_k=starts,
            max_seqlen_k=width,
            causal=True,
        )
        merge_attn_states(output[:tokens], past, past_lse, own.contiguous(), own_lse)
        return output
