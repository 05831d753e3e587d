# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The front end's benchmark times a request that does all of its work."""

import pytest

from benchmarks.vibevoice_asr import front_end
from benchmarks.vibevoice_asr.harness.answers import make_segments
from benchmarks.vibevoice_asr.harness.instant import serve_instantly


@pytest.mark.slow_test
def test_the_instant_engine_gives_the_whole_answer_with_its_words(shared):
    segments = make_segments(60)
    with serve_instantly(segments, shared / front_end.VOICE_MODEL) as server:
        files = {"file": (shared / front_end.SPEECH).read_bytes()}
        url = "/v1/audio/transcriptions"
        answer = server.client.post(url, data=front_end.WORDS, files=files).json()
        reading, rest, _ = server.cpu_seconds()
    assert [s["text"] for s in answer["segments"]] == [s.text for s in segments]
    assert len(answer["words"]) == sum(len(s.text.split()) for s in segments)
    assert reading > 0 and rest > 0
