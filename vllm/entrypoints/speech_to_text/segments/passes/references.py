# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turns the reference recordings of known speakers into a roster's clips."""

import asyncio
from contextlib import aclosing

from ..audio.windows import Window, split_window
from ..speakers.clips import Clip, choose_clips
from ..speakers.references import decode_reference as decode_reference
from ..speakers.references import refuse_reference
from ..transcript.segment import Segment
from .recovery import WindowDecoder


async def reference_clip(
    name: str, reference: Window, transcriber: WindowDecoder, max_seconds: float
) -> Clip:
    """The best few seconds of a reference, with the text that a roll call needs."""
    window = next(split_window(reference, transcriber.window_s))
    async with aclosing(transcriber.transcribe(window)) as events:
        segments = [event async for event in events if isinstance(event, Segment)]
    clips = await asyncio.to_thread(choose_clips, segments, window, max_seconds)
    if not clips:
        raise refuse_reference(name, "has no speech.")

    def speaking_time(speaker: str) -> float:
        return sum(s.end - s.start for s in segments if s.speaker == speaker)

    return clips[max(clips, key=speaking_time)]
