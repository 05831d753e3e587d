# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
from types import SimpleNamespace

import pytest
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from vllm.entrypoints.speech_to_text.realtime.live.events import to_vllm_event
from vllm.entrypoints.speech_to_text.realtime.live.items import (
    MAX_ITEM_CHARACTERS,
    ItemWriter,
)
from vllm.entrypoints.speech_to_text.segments.live import Pause, Words
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment
from vllm.multimodal.media.audio_stream import AudioWarning

SERVER_EVENT = TypeAdapter(RealtimeServerEvent)


def say(speaker, text, start=0.0):
    return [Words(text, speaker, start), Segment(start, start + 1, speaker, text)]


def write(results, **attributes):
    writer = ItemWriter(SimpleNamespace(prompt_tokens=0, completion_tokens=0))
    vars(writer).update(attributes)
    events = [*writer.write(results), *writer.complete()]
    for event in events:
        SERVER_EVENT.validate_python(event)
    return events


def values(events, kind, field):
    return [event[field] for event in events if event["type"].endswith(kind)]


@pytest.mark.parametrize(
    ("results", "with_detection", "without"),
    [
        ([*say("0", "a"), *say("0", "b")], ["a b"], ["a b"]),
        ([*say("0", "a"), *say("1", "b")], ["a", "b"], ["a b"]),
        ([*say("0", "a"), Pause(1, 2), *say("0", "b")], ["a", "b"], ["a b"]),
        ([Pause(0, 1), Pause(1, 2)], [""], [""]),
        ([*say("0", "你好。"), *say("0", "再见")], ["你好。再见"], ["你好。再见"]),
        ([*say(None, "[Noise]"), Pause(0, 1), *say("0", "a")], ["a"], ["a"]),
    ],
)
def test_a_new_speaker_or_a_pause_ends_an_item(results, with_detection, without):
    for detects_turns, expected in ((True, with_detection), (False, without)):
        events = write(results, detects_turns=detects_turns)
        assert values(events, "completed", "transcript") == expected
        assert "".join(values(events, "delta", "delta")) == "".join(expected)


def test_an_item_has_openais_events_in_order_and_names_the_one_before():
    events = write([*say("0", "a", 1.0), *say("1", "b", 4.0)])
    kinds = ["speech_started", "delta", "segment", "speech_stopped", "committed"]
    assert [e["type"].split(".")[-1] for e in events] == [*kinds, "completed"] * 2
    first, second = values(events, "completed", "item_id")
    assert [event["item_id"] for event in events] == [first] * 6 + [second] * 6
    assert values(events, "committed", "previous_item_id") == [None, first]
    assert values(events, "speech_started", "audio_start_ms") == [1000, 4000]
    assert values(events, "speech_stopped", "audio_end_ms") == [2000, 5000]


def test_a_sound_is_a_segment_with_no_speaker():
    (segment, *_) = write(say(None, "[Music]"))
    assert (segment["speaker"], segment["text"]) == ("", "[Music]")


@pytest.mark.parametrize(
    ("code", "vllm_type"),
    [("loop", "transcription.warning"), ("processing_error", "error")],
)
def test_a_warning_fails_an_item_of_its_own(code, vllm_type):
    events = write([*say("0", "a"), AudioWarning(code, "Lost.", 2.0, 3.0)])
    (failed,) = (event for event in events if event["type"].endswith("failed"))
    assert (failed["error"]["code"], failed["start"], failed["end"]) == (code, 2, 3)
    assert values(events, "completed", "transcript") == ["a"]
    assert failed["item_id"] not in values(events, "completed", "item_id")
    assert to_vllm_event(failed)["type"] == vllm_type


def test_a_gap_is_a_segment_that_follows_the_open_one():
    words, segment = say("0", "a")
    events = write([words, AudioWarning("loop", "Lost.", 2.0, 3.0), segment])
    gap = "[Not transcribed 00:00:02 to 00:00:03]"
    assert values(events, "segment", "text") == ["a", gap]
    assert values(events, "segment", "speaker") == ["0", ""]
    assert values(events, "completed", "transcript") == ["a"]


@pytest.mark.parametrize(
    ("completes", "counts", "warnings"), [(True, [2, 2, 1], 0), (False, [1], 2)]
)
def test_an_item_that_is_never_committed_stays_bounded(completes, counts, warnings):
    text = "a" * (MAX_ITEM_CHARACTERS // 2)
    events = write(say("0", text) * 5, completes_long_items=completes)
    transcripts = values(events, "completed", "transcript")
    assert [transcript.count(text) for transcript in transcripts] == counts
    assert "".join(values(events, "delta", "delta")).count(text) == 5
    assert len(values(events, "failed", "error")) == warnings
