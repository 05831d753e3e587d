# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a job has finished outlasts its run."""

import errno
import io
import math
from pathlib import Path

import pytest

from vllm.entrypoints.speech_to_text.jobs.progress import ProgressLog
from vllm.entrypoints.speech_to_text.jobs.store import JobStore
from vllm.entrypoints.speech_to_text.segments.transcript.result import (
    TranscriptionResult,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import (
    ScoredToken,
    Segment,
    TimedWord,
)
from vllm.multimodal.media.audio_stream import AudioWarning

from .test_store import DAY, files, upload

pytestmark = pytest.mark.skip_global_cleanup


def segment(start):
    words = TimedWord("Grüß", start, start + 0.5, False, 0.25), TimedWord("\n好", 0, 1)
    tokens = ScoredToken("Grüß", -0.5), ScoredToken("\n好", -math.inf)
    return Segment(start, start + 1, "Ada", "Grüß\n好", 7, 1, words, tokens)


def run(file, *starts, warnings=()):
    """A run that finishes these segments. Returns what it found at its start."""
    log = ProgressLog(file)
    earlier = log.load()
    result = TranscriptionResult("de", segments=list(earlier.segments))
    for code in warnings:
        result.warn(AudioWarning(code, "Why."))
    for start in starts:
        result.add(segment(start))
        result.completion_tokens += 2
        log.save(result)
    return earlier


@pytest.fixture
def file(tmp_path):
    with (tmp_path / "progress.jsonl").open("a+b", 0) as file:
        yield file


def test_a_later_run_gets_all_that_was_saved(file):
    assert run(file, 0, 1, warnings=["first"]) == TranscriptionResult()
    earlier = run(file, 2, 3, warnings=["second"])
    assert earlier.segments == [segment(0), segment(1)]
    assert earlier.segments[1].tokens == segment(1).tokens
    assert (earlier.language, earlier.completion_tokens) == ("de", 4)
    assert [warning.code for warning in earlier.warnings] == ["first"]
    # A warning that the second run did not repeat is about work that it did again.
    earlier = run(file)
    assert [s.start for s in earlier.segments] == [0, 1, 2, 3]
    assert [warning.code for warning in earlier.warnings] == ["second"]


@pytest.mark.parametrize("rest", [b"", bytes(50), bytes(50) + b"\n"])
@pytest.mark.parametrize("lost", [1, 2, 100])
def test_a_torn_line_costs_only_its_segment(file, lost, rest):
    run(file, 0, 1)
    file.truncate(file.tell() - lost)
    file.write(rest)
    assert run(file, 5).segments == [segment(0)]
    assert run(file).segments == [segment(0), segment(5)]


def test_each_segment_and_warning_is_written_once(file):
    run(file, *range(200), warnings=["first"])
    file.seek(0)
    data = file.read()
    assert (data.count(b"Ada"), data.count(b"Why.")) == (200, 1)


def test_a_full_disk_leaves_no_hole_and_stops_no_job():
    class FullOnce(io.BytesIO):
        writes = 0

        def write(self, data):
            self.writes += 1
            if self.writes == 2:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    run(file := FullOnce(), 0, 1, 2)
    assert run(file).segments == [segment(0)]


@pytest.mark.parametrize("is_graceful", [True, False])
def test_the_store_keeps_progress_until_the_job_ends(tmp_path, is_graceful):
    store = JobStore(tmp_path, 1e9, DAY)
    id = store.add(upload(duration=9)).id
    claim = store.claim([])
    run(claim.progress, 0)
    store.report({id: 1})
    if is_graceful:
        store.give_back(id)
    claim.close()
    store.sweep()

    claim = store.claim([])
    store.report({id: 0})
    assert store.get(id).seconds_done == 1
    store.cancel(id)
    assert run(claim.progress, 1).segments == [segment(0)]
    claim.close()
    assert files(tmp_path) == []


def test_progress_in_a_store_of_version_1_opens_whole():
    """Later releases must read this file as it is. Never write it anew."""
    data = Path(__file__).with_name("progress_1.jsonl").read_bytes()
    earlier = ProgressLog(io.BytesIO(data)).load()
    assert [(s.start, s.speaker, s.text) for s in earlier.segments] == [
        (0.47, "0", "right right down three no up seven three nine"),
        (4.53, "1", "no seven five eight no seven two two"),
    ]
    for s in earlier.segments:
        assert "".join(word.text for word in s.words) == s.text
        assert "".join(token.text for token in s.tokens) == s.text
    assert earlier.warnings == [AudioWarning("loop", "The model looped.", 0, 0.4)]
    assert earlier.language == "en"
