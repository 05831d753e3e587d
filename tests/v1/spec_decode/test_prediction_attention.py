# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A step with drafts, in the form that FlashAttention 2 splits, is causal attention.

Without CUDA, a few lines of torch stand in for FlashAttention.
"""

from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from vllm.platforms import current_platform
from vllm.v1.attention.backends import fa_utils, flash_attn
from vllm.v1.worker.gpu.spec_decode.prediction import attention as module

DEVICE = torch.device(current_platform.device_type)
HEADS, SIZE, PAGE, PAGES = 28, 128, 16, 20
DTYPE, ERROR = (torch.half, 5e-3) if DEVICE.type == "cuda" else (torch.float, 1e-5)


def attend_in_torch(q, k, v, *, cu_seqlens_q, max_seqlen_q, softmax_scale, **given):
    outputs, sums = [], []
    for index, rows in enumerate(q.tensor_split(cu_seqlens_q[1:-1].long())):
        if "block_table" in given:
            # Only then does FlashAttention 2 split the cache.
            assert max_seqlen_q == len(rows) == 1 and q.shape[1] > k.shape[2]
            pages, length = given["block_table"][index], given["seqused_k"][index]
            assert length > 0
            keys, values = (x[pages].flatten(0, 1)[:length] for x in (k, v))
        else:
            keys, values = (
                x[slice(*given["cu_seqlens_k"][index:][:2])] for x in (k, v)
            )
        group = q.shape[1] // keys.shape[1]
        keys, values = (x.repeat_interleave(group, 1) for x in (keys, values))
        scores = torch.einsum("qhd,khd->hqk", rows, keys) * softmax_scale
        if given.get("causal"):
            scores += torch.full(scores.shape[1:], -torch.inf).triu(1)
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(2), values))
        sums.append(scores.logsumexp(2))
    return torch.cat(outputs), torch.cat(sums, 1)


@pytest.fixture
def make_layer(monkeypatch):
    def make(kv_heads=4, window=None, version=2, method="prediction"):
        config = SimpleNamespace(
            speculative_config=SimpleNamespace(method=method),
            num_speculative_tokens=15,
            parallel_config=SimpleNamespace(decode_context_parallel_size=1),
        )
        monkeypatch.setattr(
            flash_attn, "get_current_vllm_config_or_none", lambda: config
        )
        monkeypatch.setattr(flash_attn, "get_flash_attn_version", lambda **_: version)
        return flash_attn.FlashAttentionImpl(
            HEADS, SIZE, SIZE**-0.5, kv_heads, None, window, "auto"
        )

    if not current_platform.is_cuda():
        cuda = SimpleNamespace(is_cuda=lambda: True)
        monkeypatch.setattr(module, "current_platform", cuda)
        monkeypatch.setattr(fa_utils, "flash_attn_varlen_func", attend_in_torch, False)
    return make


def make_metadata(lengths, width, tokens=None, block_table=None):
    return SimpleNamespace(
        seq_lens=torch.tensor(lengths, dtype=torch.int32, device=DEVICE),
        max_seq_len=max(lengths),
        max_query_len=width,
        num_actual_tokens=tokens or width * len(lengths),
        causal=True,
        block_table=block_table,
    )


@pytest.mark.parametrize(("width", "kv_heads"), [(16, 4), (2, 4), (8, 1), (4, 28)])
def test_it_equals_causal_attention(make_layer, width, kv_heads):
    """One request has no earlier tokens, and the last is a CUDA graph's padding."""
    torch.manual_seed(0)
    lengths = [300, width, 37, 0]
    shape = len(lengths) * PAGES, kv_heads, PAGE, 2 * SIZE
    cache = torch.randn(shape, dtype=DTYPE, device=DEVICE)
    table = torch.randperm(len(cache), device=DEVICE).int().view(-1, PAGES)
    # For each request: [kv_heads, tokens, 2 * size].
    whole = [
        cache[p].transpose(0, 1).flatten(1, 2)[:, :n] for p, n in zip(table, lengths)
    ]
    new = [x[:, -width:].transpose(0, 1) for x in whole[:-1]]
    key, value = torch.cat([*new, new[0]]).split(SIZE, -1)
    query = torch.randn(len(key), HEADS, SIZE, dtype=DTYPE, device=DEVICE)

    metadata = make_metadata(lengths, width, block_table=table)
    output = torch.empty_like(query)
    make_layer(kv_heads).forward(None, query, key, value, cache, metadata, output)

    for rows, result, known in zip(query.split(width), output.split(width), whole[:-1]):
        length = known.shape[1]
        sees = torch.ones(width, length, device=DEVICE).tril(length - width).bool()
        expected = scaled_dot_product_attention(
            rows.transpose(0, 1), *known.split(SIZE, -1), sees, enable_gqa=True
        )
        torch.testing.assert_close(result, expected.transpose(0, 1), atol=ERROR, rtol=0)


@pytest.mark.parametrize(("width", "tokens"), [(1, 2), (17, 34), (16, 17)])
def test_other_steps_are_left_alone(make_layer, width, tokens):
    assert not make_layer()._drafts.takes(make_metadata([99, 99], width, tokens))


@pytest.mark.parametrize("other", [{"window": 64}, {"version": 3}, {"method": "eagle"}])
def test_other_layers_are_left_alone(make_layer, other):
    assert make_layer(**other)._drafts is None
