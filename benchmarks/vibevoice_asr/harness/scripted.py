# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A checkpoint whose weights make the real engine write answers of our choosing.

Each piece of an answer is one token, and the head looks the next token up from
the last. One attention head finds a capital letter in the prompt, which picks
the first. Where a token has two successors, greedy decoding takes the first,
and any temperature takes either.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

from . import checkpoints

END = "<|im_end|>"
SPEECH = 'She said "no" {twice} --> a < b & c\n\n你好'
_GOOD = '[{"Start":0,"End":0.5,"Speaker":0,"Content":"%s start"},'
_OPEN = '{"Start":0.5,"End":1,"Speaker":1,"Content":"%s saw'
_AGAIN = [
    f'{{"Start":{i + 1},"End":{i + 2},"Speaker":1,"Content":"Thank you."}},'
    for i in range(30)
]
_LAST = '{"Start":40,"End":41,"Speaker":0,"Content":"Goodbye."}]'
_BLANKS = [f" ~{i}~" for i in range(20)]
# Five segments, each with a loop that any temperature gets out of.
_STUCK = [
    (
        f'{{"Start":{i},"End":{i + 1},"Speaker":0,"Content":"Part {i}',
        f" la{i}",
        f' ok{i}"}},',
    )
    for i in range(1, 6)
]

# name: the letter that picks it, and its paths of tokens
SCRIPTS: dict[str, tuple[Any, ...]] = {
    "meeting": (
        "Q",
        [
            '[{"Start":0,"End":0.25,"Content":"[Music]"},{"Start":0.25,"End":1.',
            '13,"Speaker":0,"Content":"She said \\',
            '"no\\" {twice} --',
            "> a < b & c\\n\\n\\u4f",
            '60好"},{"Start time":"1.5","End time":"9999","Speaker ID":"1",',
            '"Content":"Until next',
            ' time."}]',
            END,
        ],
    ),
    "nothing": ("B", ["[]", END]),
    "word loop": (
        "G",
        [_GOOD % "Good", _OPEN % "We", " lalala", " lalala"],
        [" lalala", ' end."}]', END],
    ),
    "endless loop": ("H", [_GOOD % "Fine", _OPEN % "They", " dadada", " dadada"]),
    "segment loop": (
        "K",
        [_GOOD % "Nice", *_AGAIN, _AGAIN[-1]],
        *([segment, _LAST, END] for segment in _AGAIN),
    ),
    "five loops": (
        "N",
        [_GOOD % "Long", *_STUCK[0][:2], _STUCK[0][1]],
        [*(piece for pieces in _STUCK for piece in pieces), _LAST],
    ),
    "broken off": ("L", [_GOOD % "Fair", _OPEN % "You", END]),
    "never ending": ("M", [_GOOD % "Slow", *_BLANKS, _BLANKS[0]]),
}


@torch.no_grad()
def save(folder: Path, hf_layout: bool = False) -> Path:
    tokenizer = checkpoints.small_tokenizer()
    paths = [path for _, *paths in SCRIPTS.values() for path in paths]
    pieces = list(dict.fromkeys(piece for path in paths for piece in path))
    tokenizer.add_tokens([piece for piece in pieces if piece != END])
    letters = [letter for letter, *_ in SCRIPTS.values()]
    slot = {text: i for i, text in enumerate(["\n", *letters, *pieces])}
    token = {text: tokenizer.encode(text)[0] for text in slot}

    # With this base, the last dimensions of a head do not turn with position.
    rope = {"rope_type": "default", "rope_theta": 1e12}
    # The real context, in which an hour fits with a dense transcript.
    sizes = {"num_hidden_layers": 1, "max_position_embeddings": 131072}
    decoder = {**checkpoints.SMALL_DECODER, **sizes}
    model = checkpoints.random_model(
        tokenizer,
        encoder={"num_filters": 1, "depths": [0] * 7},
        decoder={**decoder, "rope_parameters": rope},
    )
    for name, parameter in model.named_parameters():
        parameter.fill_(name.endswith("norm.weight"))
    attention = model.model.language_model.layers[0].self_attn
    attention.q_proj.bias[15] = 20
    for text, i in slot.items():
        model.model.language_model.embed_tokens.weight[token[text], i] = 1
    for i, (letter, first, *_) in enumerate(SCRIPTS.values()):
        attention.k_proj.weight[15, slot[letter]] = 1
        attention.v_proj.weight[i, slot[letter]] = 128**-0.5
        attention.o_proj.weight[slot[letter], i] = 1
        model.lm_head.weight[token[first[0]], slot["\n"]] = 4
        model.lm_head.weight[token[first[0]], slot[letter]] = 1
    loops = [([word, word], 4) for _, word, _ in _STUCK]
    for _, first, *others in SCRIPTS.values():
        for path, weight in [*((path, 3.999) for path in others), (first, 4), *loops]:
            for piece, following in pairwise(path):
                model.lm_head.weight[token[following], slot[piece]] = weight
    if hf_layout:
        checkpoints.save_hf(model, tokenizer, folder)
    else:
        checkpoints.save_original(model, folder)
        tokenizer.save_pretrained(folder)
    return folder
