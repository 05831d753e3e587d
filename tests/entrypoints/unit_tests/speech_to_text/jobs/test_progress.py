# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a job has finished outlasts its run."""

import errno
import io
import json
import math
from pathlib import Path

import pytest

from vllm.entrypoints.speech_to_text.jobs.payloads import write_answer
from vllm.entrypoints.speech_to_text.jobs.progress import ProgressLog
from vllm.entrypoints.speech_to_text.jobs.protocol import ContentQuery, Job
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.entrypoints.speech_to_text.segments.transcript.gaps import make_gap
from vllm.entrypoints.speech_to_text.segments.transcript.result import (
    TranscriptionResult,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import (
    ScoredToken,
    Segment,
    TimedWord,
)
from vllm.multimodal.media.audio_stream import AudioWarning

from .test_store import ADA, files, open_store, upload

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
def test_the_store_keeps_the_progress_of_a_job_that_is_not_completed(
    tmp_path, is_graceful
):
    store = open_store(tmp_path)
    id = store.add(upload(duration=9)).id
    claim = store.queue.claim([])
    run(claim.progress, 0)
    store.queue.report({id: 1})
    if is_graceful:
        store.queue.give_back(id)
    claim.close()
    store.queue.sweep()

    claim = store.queue.claim([])
    store.queue.report({id: 0})
    assert store.get(id, ADA).seconds_done == 1
    store.cancel(id, ADA)
    assert run(claim.progress, 1).segments == [segment(0)]
    claim.close()
    assert files(tmp_path) == ["progress.jsonl"]
    assert store.queue.measure()["bytes"] > 0
    content = store.read(id, ADA, partial=True)
    assert "Grüß" in write_answer(*content, ContentQuery()).body.decode()


def partial(file, fields=(), **query):
    job = Job.model_construct(status="in_progress", duration=60)
    file.seek(0)
    return write_answer(job, file.read(), dict(fields), ContentQuery(**query))


def save(file, *segments, warnings=()):
    result = TranscriptionResult(segments=list(segments), _warnings=list(warnings))
    ProgressLog(file).save(result)


@pytest.mark.parametrize(
    "format", ["json", "text", "srt", "vtt", "verbose_json", "diarized_json"]
)
@pytest.mark.parametrize("end", [0, 7, 60])
def test_a_partial_transcript_says_so_in_every_format(file, format, end):
    if end:
        save(file, Segment(1, end, "0", "Hello.", words=(TimedWord("Hello.", 1, 2),)))
    answer = partial(file, response_format=format)
    body = answer.body.decode()
    assert f"[Not transcribed 00:{end // 60:02}:{end % 60:02} to the end]" in body
    assert ("Hello." in body) == bool(end)
    assert answer.headers["x-finish-reason"] == "length"
    assert answer.headers["x-transcription-warnings"] == "partial"


def test_a_partial_transcript_claims_only_what_is_done(file):
    fields = {"start": 10, "response_format": "diarized_json"}
    answer = json.loads(partial(file, fields).body)
    assert (answer["gaps"], answer["usage"]["seconds"]) == ([{"start": 10}], 0)

    warnings = [AudioWarning("loop", "Why.", time, time + 2) for time in (10, 40)]
    save(file, make_gap(10, 12), Segment(12, 20, "0", "Hello."), warnings=warnings)
    file.write(b'{"segments": [{"sta')
    answer = json.loads(partial(file, fields).body)
    assert answer["gaps"] == [{"start": 10, "end": 12}, {"start": 20}]
    assert [w["code"] for w in answer["warnings"]] == ["loop", "partial"]
    assert (answer["duration"], answer["usage"]["seconds"]) == (60, 10)
    assert SavedTranscript.from_dict(answer).finish_reason == "length"


def test_the_other_channel_may_lag_behind_the_last_segment(file):
    save(file, Segment(5, 30, "0", "A long turn.", channel=0))
    assert json.loads(partial(file).body)["gaps"] == [{"start": 5}]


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
