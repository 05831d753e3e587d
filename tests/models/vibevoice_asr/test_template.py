# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The built-in chat template, as text."""

import pytest
from transformers import AutoTokenizer

from vllm.config import ModelConfig
from vllm.exceptions import VLLMValidationError
from vllm.renderers.hf import safe_apply_chat_template

from .small import MARK, prompt, sentence
from .small import small_checkpoint as small_checkpoint

AUDIO = {"type": "audio"}
OWN = "This is a 12.5 seconds audio, please transcribe it with these keys: A, B"


def ours(context=None):
    return MARK + sentence(context)


def message(*parts, role="user"):
    content = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
    return {"role": role, "content": content}


@pytest.fixture(scope="module")
def render(small_checkpoint):
    config = ModelConfig(str(small_checkpoint))
    tokenizer = AutoTokenizer.from_pretrained(small_checkpoint)

    def render(*messages, **options):
        options.setdefault("add_generation_prompt", True)
        return safe_apply_chat_template(
            config, tokenizer, list(messages), tokenize=False, **options
        )

    return render


@pytest.mark.parametrize(
    ("parts", "turn"),
    [
        ([AUDIO], ours()),
        ([AUDIO, " \n"], ours()),
        ([AUDIO, " Ada, Grace\n"], ours("Ada, Grace")),
        (["Ada", AUDIO], ours("Ada")),
        (["Ada", AUDIO, "Grace"], ours("Ada\nGrace")),
        ([AUDIO, "{{ 1 }} {% x %}"], ours("{{ 1 }} {% x %}")),
        ([AUDIO, OWN], MARK + OWN),
        ([OWN, AUDIO], MARK + OWN),
        (["Ada", AUDIO, OWN], f"{MARK}{OWN}\nAda"),
        ([AUDIO, "This is a 3 seconds audio"], MARK + "This is a 3 seconds audio"),
        ([AUDIO, "This is a few seconds audio"], ours("This is a few seconds audio")),
        ([AUDIO, "This is a 2024 meeting"], ours("This is a 2024 meeting")),
        ([AUDIO, OWN, AUDIO], f"{MARK}{OWN}\n{ours()}"),
        ([AUDIO, "a", AUDIO, "b"], f"{ours('a')}\n{ours('b')}"),
        (["a", AUDIO, "b", AUDIO], f"{ours('a')}\n{ours('b')}"),
        (["only", "text"], "only\ntext"),
    ],
)
def test_user_turn(render, parts, turn):
    assert render(message(*parts)) == prompt(turn)


@pytest.mark.parametrize(
    ("content", "turn"), [("hello", "hello"), (MARK, ours()), (MARK + "a", ours("a"))]
)
def test_string_content(render, content, turn):
    assert render({"role": "user", "content": content}) == prompt(turn)


@pytest.mark.parametrize("role", ["system", "developer"])
def test_system_message_replaces_the_default(render, role):
    rendered = render({"role": role, "content": "Be brief."}, message(AUDIO))
    assert rendered == prompt(ours(), system="Be brief.")


def test_adding_a_turn_keeps_the_earlier_tokens(render, small_checkpoint):
    tokenizer = AutoTokenizer.from_pretrained(small_checkpoint)
    turns = [
        message(AUDIO, "Ada"),
        {"role": "assistant", "content": "[]"},
        message("And this?"),
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "tool", "content": "result"},
        message("Now in capitals.", role="system"),
        message(AUDIO),
    ]
    whole = render(*turns)
    for count in range(1, len(turns)):
        answers_next = turns[count]["role"] == "assistant"
        ids = tokenizer.encode(
            render(*turns[:count], add_generation_prompt=answers_next)
        )
        assert tokenizer.encode(whole)[: len(ids)] == ids
    assert all(text in whole for text in ("[]", "And this?", "result", "capitals"))


@pytest.mark.parametrize("as_parts", [False, True])
def test_last_assistant_turn_is_closed_unless_continued(render, as_parts):
    start = '[{"Start":0'
    last = {"role": "assistant", "content": start}
    turns = message(AUDIO), message(start, role="assistant") if as_parts else last
    assert (
        render(*turns) == f"{prompt(ours())}{start}<|im_end|>\n<|im_start|>assistant\n"
    )
    continued = render(*turns, add_generation_prompt=False, continue_final_message=True)
    assert continued == prompt(ours()) + start


@pytest.mark.parametrize("role", ["system", "user", "assistant"])
@pytest.mark.parametrize(
    "token", ["<|box_start|>", "<|object_ref_end|>", "<|im_start|>"]
)
def test_text_cannot_hold_special_tokens(render, role, token):
    with pytest.raises(VLLMValidationError, match="must not contain") as error:
        render(message(f"a{token}b", role=role))
    assert token in str(error.value)
