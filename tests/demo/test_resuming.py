# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Work that goes on after the finished segments of an earlier run."""

import io
import shutil
from collections import Counter
from functools import partial

import numpy as np
import pytest

from demo import meeting
from vllm.entrypoints.speech_to_text.segments.offline import OfflineTranscriber
from vllm.entrypoints.speech_to_text.segments.transcript.result import (
    TranscriptionResult,
)

from ..models.vibevoice_asr.offline import in_process_llm

pytestmark = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")


@pytest.mark.slow_test
@pytest.mark.parametrize(
    ("checkpoint", "make", "options"),
    [
        ("miniature", meeting.make_call, {"multichannel": True, "start": 2, "end": 38}),
        ("streaming_miniature", meeting.make_meeting, {}),
    ],
)
def test_resumed_work_ends_as_the_whole_does(
    request, checkpoint, make, options, monkeypatch
):
    def said(result):
        return [
            (s.channel, s.speaker, w) for s in result.segments for w in s.text.split()
        ]

    file = io.BytesIO(make(np.random.default_rng(3), 40).audio)
    with in_process_llm(
        request.getfixturevalue(checkpoint), dtype="float32", enforce_eager=True
    ) as llm:
        offline = OfflineTranscriber(llm)
        transcribe = offline._transcriber.transcribe
        whole = offline.transcribe(file, **options)
        for count in (0, len(whole.segments) * 2 // 3, len(whole.segments)):
            earlier = TranscriptionResult(segments=whole.segments[:count])
            resume = partial(transcribe, earlier=earlier)
            monkeypatch.setattr(offline._transcriber, "transcribe", resume)
            result = offline.transcribe(file, **options)
            assert result.segments[:count] == earlier.segments
            assert Counter(said(result)) == Counter(said(whole))
            assert result.transcribed_seconds == whole.transcribed_seconds
            assert (result.duration, result.warnings) == (whole.duration, [])
            assert (result.completion_tokens < whole.completion_tokens) == bool(count)
