# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The token sequence of VibeVoice-ASR-Streaming, which has no chat template.

header  <start> frames <end> text <chunk end>  <start> frames <end> text ...
"""

from collections.abc import Sequence
from copy import deepcopy

import regex as re
from tokenizers import Tokenizer

from vllm.transformers_utils.processors.vibevoice_asr_streaming import (
    VibeVoiceAsrStreamingAudioProcessor,
)

from ..interfaces_live import Turn

CHUNK_END_TOKEN = "<|text_chunk_end|>"
STOP_TOKENS = (CHUNK_END_TOKEN, "<|endoftext|>")
_WINDOW_TOKENS = ("<|object_ref_start|>", "<|box_start|>", "<|object_ref_end|>")

_INSTRUCTION = (
    "You are a helpful assistant that transcribes audio input into text output. "
    "Please transcribe the following audios streamingly with these keys: "
    "speaker, content"
)
_LABEL = re.compile(r"(?:^|\n) *Speaker ([0-9]{1,4}):")
_MAX_UNFINISHED_TOKENS = 16


def _is_unfinished(text: str) -> bool:
    """Whether `text` ends in part of a character's bytes, or of a label."""
    _, line_break, line = text.rpartition("\n")
    label = line_break and _LABEL.match(line_break + line, partial=True)
    return text.endswith("\ufffd") or bool(label and label.partial)


class VibeVoiceAsrStreamingFormat:
    """Implements `LiveFormat`."""

    max_text_tokens = 256
    # Ordinary speech takes half of this.
    text_tokens_per_second = 6.5
    # Such as `[Noise]`.
    sound_pattern = r"\[[^\]]*\]"

    def __init__(
        self, tokenizer: Tokenizer, processor: VibeVoiceAsrStreamingAudioProcessor
    ) -> None:
        self.sample_rate = processor.sampling_rate
        self.window_samples = processor.window_samples
        self.hop_samples = processor.chunk_frames * processor.hop_length
        self.context_seconds = processor.chunk_length
        self.window_tokens = processor.window_frames + 2

        self.window_token_ids = get_token_ids(tokenizer, _WINDOW_TOKENS)
        self.stop_token_ids = get_token_ids(tokenizer, STOP_TOKENS)
        self.separator_token_id = self.stop_token_ids[0]
        # A copy, in which text that spells a control token stays text.
        self._tokenizer = deepcopy(tokenizer)
        self._tokenizer.add_special_tokens([*_WINDOW_TOKENS, *STOP_TOKENS])
        self._tokenizer.encode_special_tokens = True
        self._tokenizer.no_truncation()

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def get_header(self, prompt: str, hotwords: str) -> list[int]:
        words = ",".join(filter(None, map(str.strip, hotwords.split(","))))
        # A line break would end the header. Half a surrogate pair is no text.
        context = (
            " ".join(f"{prompt} {words}".split()).encode(errors="replace").decode()
        )
        extra = f" and extra info: {context}" if context else ""
        return self._encode(f"{_INSTRUCTION}{extra}\n")

    def decode(self, token_ids: list[int]) -> tuple[str, list[int]]:
        shortest = max(0, len(token_ids) - _MAX_UNFINISHED_TOKENS)
        for end in range(len(token_ids), shortest - 1, -1):
            text = self._tokenizer.decode(token_ids[:end])
            if not _is_unfinished(text):
                return text, token_ids[end:]
        return self._tokenizer.decode(token_ids), []

    def parse(self, text: str, speaker: int) -> list[Turn]:
        first, *rest = _LABEL.split(text)
        # The space that keeps two turns of one speaker apart went with the label.
        turns = [
            Turn(int(n), f" {said.lstrip()}") for n, said in zip(rest[::2], rest[1::2])
        ]
        if first.strip() or (first and not turns):
            turns.insert(0, Turn(speaker, first))
        return turns

    def encode(self, turns: Sequence[Turn], speaker: int | None) -> list[int]:
        text = ""
        for turn in turns:
            if turn.speaker == speaker:
                text += turn.text
            else:
                text = f"{text.rstrip()} \n Speaker {turn.speaker}:{turn.text.lstrip()}"
            speaker = turn.speaker
        return self._encode(text)


def get_token_ids(tokenizer: Tokenizer, tokens: Sequence[str]) -> list[int]:
    ids = [tokenizer.token_to_id(token) for token in tokens]
    if missing := [token for token, id in zip(tokens, ids) if id is None]:
        raise ValueError(
            f"The tokenizer lacks {', '.join(missing)}. Use the one that comes with "
            "the VibeVoice-ASR-Streaming checkpoint."
        )
    return [id for id in ids if id is not None]
