# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The Streaming protocol's fixed text, and a tokenizer made for it."""

from transformers import TokenizersBackend

from ..model import SPECIAL_TOKENS
from ..text import train_tokenizer

AUDIO_START, AUDIO_END = "<|object_ref_start|>", "<|object_ref_end|>"
TEXT_END = "<|text_chunk_end|>"
SPEAKER = " \n Speaker "


def prompt(context: str = "") -> str:
    extra = f" and extra info: {context}" if context else ""
    return (
        "You are a helpful assistant that transcribes audio input into text output. "
        "Please transcribe the following audios streamingly with these keys: "
        f"speaker, content{extra}\n"
    )


def build_tokenizer() -> TokenizersBackend:
    pieces = [prompt(), prompt("0"), SPEAKER]
    return train_tokenizer(pieces, (*SPECIAL_TOKENS, TEXT_END))
