# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The sound that goes with a transcript."""

from dataclasses import replace
from pathlib import Path

import soundfile

from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.entrypoints.speech_to_text.segments.transcript.word_times import (
    estimate_word_times,
)
from vllm.multimodal.media.audio_stream import AudioReader

_RATE = 24000


def write_playable(source: Path, target: Path) -> float:
    """Write the sound as the server hears it, and return its duration.

    A browser plays few of the formats that the server reads, and it seeks only
    roughly in some of those, such as MP3.
    """
    with (
        source.open("rb") as file,
        soundfile.SoundFile(target, "w", _RATE, channels=1) as copy,
    ):
        for block in AudioReader(file, _RATE, lambda _: None, source.name).blocks():
            copy.write(block[0].clip(-1, 1))
        return copy.frames / _RATE


def time_words(transcript: SavedTranscript, recording: Path) -> SavedTranscript:
    """Find the words in the recording, as a live session gives no word times."""
    segments = []
    with soundfile.SoundFile(recording) as file:
        rate = file.samplerate
        for segment in transcript.segments:
            if segment.is_gap:
                segments.append(segment)
                continue
            file.seek(min(round(segment.start * rate), file.frames))
            audio = file.read(round((segment.end - segment.start) * rate), "float32")
            words = estimate_word_times(segment, audio, rate)
            segments.append(replace(segment, words=words))
    return replace(transcript, segments=segments)
