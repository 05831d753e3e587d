# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcripts for tests of edits, in which each word lasts a second."""

import json

from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.entrypoints.speech_to_text.segments.transcript.words import split_words


def answer(*lines, **fields):
    """A line is a segment of speaker 0, or a speaker and a segment."""
    segments, words = [], []
    for line in lines:
        speaker, text = ("0", line) if isinstance(line, str) else line
        start = len(words)
        for time, word in enumerate(split_words(text), start):
            words.append(
                {"word": word.strip(), "start": time, "end": time + 1}
                | {"speaker": speaker, "estimated": False, "probability": 0.5}
            )
        segments.append(
            {"start": start, "end": len(words), "speaker": speaker, "text": text}
        )
    saved = {"duration": len(words), "segments": segments, "words": words} | fields
    # Each token has three characters.
    text = saved["text"] = SavedTranscript.from_dict(saved).text
    tokens = (text[at : at + 3] for at in range(0, len(text), 3))
    return saved | {
        "logprobs": [
            {"token": token, "logprob": -1, "bytes": list(token.encode())}
            for token in tokens
        ]
    }


def said(*lines, **fields):
    return SavedTranscript.from_dict(answer(*lines, **fields))


def texts(transcript):
    return [segment.text for segment in transcript.segments]


def times(transcript):
    words = (word for segment in transcript.segments for word in segment.words)
    return [(word.text.strip(), word.start, word.end) for word in words]


def check_whole(transcript):
    """Its words and tokens spell its text, and saving it changes nothing."""
    for segment in transcript.segments:
        assert "".join(word.text for word in segment.words) == segment.text
        assert all(
            segment.start <= w.start <= w.end <= segment.end for w in segment.words
        )
    assert "".join(token.text for token in transcript.tokens) == transcript.text
    saved = transcript.format("json")
    again = SavedTranscript.from_json(saved).format("json")
    assert json.loads(again) == json.loads(saved)
