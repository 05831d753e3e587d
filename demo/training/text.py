# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The prompt, the pieces of the answer, and a tokenizer made for both."""

import string
from collections.abc import Sequence

import numpy as np
import regex as re
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import TokenizersBackend

from .model import SPECIAL_TOKENS, VOCABULARY_SIZE
from .timeline import HOP, SAMPLE_RATE
from .vocabulary import WORDS

BEFORE_AUDIO = (
    "<|im_start|>system\nYou are a helpful assistant that transcribes audio input "
    "into text output in JSON format.<|im_end|>\n<|im_start|>user\n<|object_ref_start|>"
)
ASSISTANT = "<|im_start|>assistant\n"

FIRST_START, NEXT_START = '{"Start":', ',{"Start":'
END, SPEAKER, CONTENT, CLOSE = ',"End":', ',"Speaker":', ',"Content":"', '"}'

_ALPHABETS = (
    string.ascii_lowercase,
    string.ascii_lowercase,
    string.ascii_letters,
    string.digits + ".:",
    string.printable,
    [chr(code) for code in range(0xA1, 0x500)],
    [chr(code) for code in range(0x3041, 0xA000, 37)],
)


def after_audio(samples: int, context: str = "") -> str:
    request = f"with extra info: {context}\n\nPlease" if context else "please"
    return (
        f"<|object_ref_end|>\nThis is a {samples / SAMPLE_RATE:.2f} seconds audio, "
        f"{request} transcribe it with these keys: Start time, End time, Speaker ID, "
        "Content<|im_end|>\n"
    )


def time_of(frame: int) -> str:
    """The middle of the frame, which is the best guess for an event inside it."""
    return f"{(frame + 0.5) * HOP / SAMPLE_RATE:.2f}"


def draw_context(rng: np.random.Generator) -> str:
    """Text to be ignored: known words, scraps of the prompt, and random letters."""
    scraps = (BEFORE_AUDIO + after_audio(0)).split()
    scraps = [scrap for scrap in scraps if "<|" not in scrap]
    scraps += ["[", "]", FIRST_START, NEXT_START, END, SPEAKER, CONTENT, CLOSE]
    known = rng.choice([0, 0.3, 1])
    terms = []
    for _ in range(rng.integers(1, 25 if rng.random() < 0.15 else 6)):
        if rng.random() < known:
            terms.append(rng.choice(WORDS))
        elif rng.random() < 0.15:
            terms.append(rng.choice(scraps))
        else:
            alphabet = _ALPHABETS[rng.integers(len(_ALPHABETS))]
            letters = rng.integers(len(alphabet), size=rng.integers(1, 8))
            terms.append("".join(alphabet[letter] for letter in letters))
    return str(rng.choice([", ", ", ", ",", " ", "\n"])).join(terms).strip()


def train_tokenizer(
    pieces: Sequence[str], special_tokens: Sequence[str]
) -> TokenizersBackend:
    """A byte-level BPE in which each word, digit and fixed piece is one token.

    Short sequences are most of why the decoder trains in minutes.
    """
    alone = Regex(rf"[0-9]| ?\b({'|'.join(WORDS)})\b")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(alone, behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()

    corpus = [*pieces, *(space + word for word in WORDS for space in ("", " "))]
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE,
        special_tokens=list(special_tokens),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    end_of_text, *others = special_tokens
    return TokenizersBackend(
        tokenizer_object=tokenizer,
        eos_token=end_of_text,
        pad_token=end_of_text,
        extra_special_tokens=others,
    )


def build_tokenizer() -> TokenizersBackend:
    prompts = BEFORE_AUDIO + after_audio(0) + after_audio(0, "0") + ASSISTANT
    pieces = re.split(r"<\|\w+\|>", prompts)
    pieces += [FIRST_START, NEXT_START, END, SPEAKER, CONTENT, CLOSE]
    return train_tokenizer(pieces, SPECIAL_TOKENS)
