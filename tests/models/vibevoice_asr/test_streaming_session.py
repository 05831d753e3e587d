# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Live sessions over the Streaming format, with an engine that writes given text."""

import asyncio
import random
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.vibevoice_asr.harness import streaming
from vllm.entrypoints.speech_to_text.segments.live import (
    LiveSession,
    LiveWindow,
    Pause,
    Words,
)
from vllm.entrypoints.speech_to_text.segments.live.context import ContextLimits
from vllm.entrypoints.speech_to_text.segments.live.places import SessionPlaces
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment
from vllm.exceptions import GenerationError, QueueOverflowError, VLLMValidationError
from vllm.model_executor.models.vibevoice_asr.streaming_format import (
    VibeVoiceAsrStreamingFormat,
)
from vllm.multimodal.media.audio_stream import AudioWarning
from vllm.transformers_utils.processors.vibevoice_asr_streaming import (
    VibeVoiceAsrStreamingAudioProcessor,
)

pytestmark = pytest.mark.asyncio

TOKENIZER = streaming.small_tokenizer()
FORMAT = VibeVoiceAsrStreamingFormat(
    TOKENIZER.backend_tokenizer, VibeVoiceAsrStreamingAudioProcessor(hop_length=3200)
)
RATE, HOP_S = 24000, streaming.STRIDE / 24000
FRAME = TOKENIZER.convert_tokens_to_ids("<|box_start|>")
NOISE = np.random.default_rng(0).normal(0, 0.1, streaming.WINDOW).astype(np.float32)
NOISE[streaming.STRIDE :] = 0


def label(speaker):
    return f" \n Speaker {speaker}:"


class Engine:
    """Each request's text is kept, with `<n>` for the audio of window n."""

    can_resume, model_name = True, "m"

    def __init__(self, write):
        self.write, self.requests, self.lengths, self.running = write, [], [], 0

    async def render(self, prompt):
        ids = prompt["prompt_token_ids"]
        numbers = [int(audio[-1]) for audio, _ in prompt["multi_modal_data"]["audio"]]
        marker = "<|object_ref_start|><|box_start|><|object_ref_end|>"
        text = TOKENIZER.decode(ids).replace(marker, "<{}>").format(*numbers)
        ids = ids + [FRAME] * 25 * len(numbers)
        return {"prompt_token_ids": ids, "text": text, "window": numbers[-1]}

    async def resume(self, inputs, params, rank):
        self.requests.append("")
        self.lengths.append(0)
        self.running += 1
        try:
            async for item in inputs:
                self.requests[-1] += item.prompt["text"].replace(
                    streaming.CHUNK_END, "|"
                )
                ids = self.write(item.prompt["window"], self.requests[-1])
                ids = TOKENIZER.encode(ids) if isinstance(ids, str) else ids
                ids = [*ids, FORMAT.separator_token_id][
                    : item.sampling_params.max_tokens
                ]
                self.requests[-1] += TOKENIZER.decode(ids[:-1])
                self.lengths[-1] += len(item.prompt["prompt_token_ids"]) + len(ids) - 1
                output = SimpleNamespace(
                    token_ids=ids, finish_reason="stop", logprobs=None
                )
                yield SimpleNamespace(outputs=[output])
        finally:
            self.running -= 1


def window(number, audio=NOISE):
    audio = np.r_[audio[:-1], number].astype(np.float32)
    return LiveWindow(audio, number * HOP_S, (number + 1) * HOP_S)


def open_session(write, windows=164, tokens=9000):
    engine = Engine(write if callable(write) else lambda n, _: write[n])
    limits = ContextLimits(windows, tokens, 286, 999)
    session = LiveSession(engine, FORMAT, limits, SessionPlaces([0]))
    session.take_place()
    return session, engine


async def run(write, count=None, **limits):
    session, engine = open_session(write, **limits)
    events = []
    for number in range(count or len(write)):
        events += await session.transcribe(window(number))
    events += session.end_turn()
    await session.aclose()
    assert not engine.running
    return events, engine


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def said(events):
    return [(segment.speaker, segment.text) for segment in only(Segment, events)]


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (
            [
                label(0) + "And so, my fellow Americans, ",
                "ask not what your ",
                "coun",
                "try",
            ],
            [("0", "And so, my fellow Americans, ask not what your country")],
        ),
        (
            [label(0) + "One." + label(1) + "Two", " three." + label(1) + "Four."],
            [("0", "One."), ("1", "Two three. Four.")],
        ),
        (["No label."], [("0", "No label.")]),
        ([label(1) + "Yes", "", "again"], [("1", "Yes"), ("1", "again")]),
        ([label(1), "Late", "."], [("1", "Late.")]),
        ([label(0) + "Ask Speaker 2: why"], [("0", "Ask Speaker 2: why")]),
        (
            [label(0) + "So [Laughter] yes", "[Music]", "[Music]", "go on"],
            [("0", "So [Laughter] yes"), (None, "[Music]"), ("0", "go on")],
        ),
        (
            ["A b", " c d", " e f", " g h", " i. Then j", " k"],
            [("0", "A b c d e f g h i."), ("0", "Then j k")],
        ),
    ],
)
async def test_text_becomes_segments(chunks, expected):
    events, _ = await run(chunks)
    assert said(events) == expected


async def test_the_text_does_not_depend_on_where_windows_cut_it():
    turns = [
        ("0", "Grüße, 你好世界 😀 ok."),
        ("1", "Привет 한국어."),
        ("0", "さようなら。"),
    ]
    ids = TOKENIZER.encode("".join(label(n) + text for n, text in turns))
    for seed in range(60):
        cuts = sorted(random.Random(seed).sample(range(len(ids)), 2))
        chunks = [ids[a:b] for a, b in zip([0, *cuts], [*cuts, None])]
        events, _ = await run(chunks)
        text = "".join(f"{s.speaker}{c}" for s in only(Segment, events) for c in s.text)
        right = "".join(f"{n}{c}" for n, said in turns for c in said)
        # A window with part of one character alone counts as a pause.
        assert text.replace("0 ", "").replace("1 ", "") == (
            right.replace("0 ", "").replace("1 ", "")
        ), seed
        deltas = "".join(words.text for words in only(Words, events))
        assert deltas == "".join(segment.text for segment in only(Segment, events))


async def test_turns_are_timed_by_the_pause_between_them():
    audio = np.zeros_like(NOISE)
    for start, end in ((0.4, 1.0), (1.8, 2.6)):
        audio[int(start * RATE) : int(end * RATE)] = NOISE[
            : round((end - start) * RATE)
        ]
    session, _ = open_session(
        {5: label(0) + "one two three" + label(1) + "four", 6: ""}
    )
    events = await session.transcribe(window(5, audio))
    events += await session.transcribe(window(6, 0 * audio))
    times = [t - 5 * HOP_S for s in only(Segment, events) for t in (s.start, s.end)]
    assert times == pytest.approx([0.4, 1.0, 1.8, 2.6], abs=0.03)
    assert events[-1] == Pause(round(6 * HOP_S, 3), round(7 * HOP_S, 3))


async def test_a_monologue_without_full_stops_has_segments_of_20_s():
    events, _ = await run(lambda n, _: f" word{n} and{n}", 40)
    lengths = [segment.end - segment.start for segment in only(Segment, events)]
    assert all(19 < seconds < 23 for seconds in lengths[:-1]) and len(lengths) == 6


def meeting(number, _):
    """Speaker 1 leaves early, and speaker 2 joins late."""
    speaker = {0: 0, 2: 1, 4: 0, 30: 2, 33: 0}.get(number)
    return (
        "" if speaker is None else label(speaker)
    ) + f" these are the many words of w{number}"


async def test_the_context_is_rebuilt_from_each_speaker_and_the_latest_windows():
    events, engine = await run(meeting, 16, windows=15)
    words = "these are the many words of w"
    assert engine.requests[1] == (
        f"{streaming.INSTRUCTION}\n"
        f"<0>{label(0)}{words}0|<2>{label(1)}{words}2|<3> {words}3|"
        f"<13>{label(0)}{words}13|<14> {words}14|<15> {words}15"
    ).replace("|<2>", f"|<1> {words}1|<2>")
    assert [speaker for speaker, _ in said(events)][:3] == ["0", "1", "0"]


@pytest.mark.parametrize("limits", [{"windows": 16}, {"tokens": 900}])
async def test_a_long_session_stays_within_its_limits(limits):
    events, engine = await run(meeting, 400, **limits)
    text = " ".join(text for _, text in said(events))
    assert text == " ".join(f"these are the many words of w{n}" for n in range(400))
    assert max(engine.lengths) <= limits.get("tokens", 9000)
    assert max(r.count("<") for r in engine.requests) <= limits.get("windows", 164)
    assert all(label(speaker) in engine.requests[-1] for speaker in range(3))


async def test_a_character_split_by_a_rebuild_comes_out_whole():
    ids = TOKENIZER.encode("好")
    events, engine = await run(["a", " b", " c", ids[:1], ids[1:]], windows=4)
    assert len(engine.requests) == 2
    assert "".join(text for _, text in said(events)) == "a b c好"


async def test_a_loop_ends_with_its_window():
    events, engine = await run([label(0) + "We saw" + " la" * 300, " the end"])
    assert said(events) == [("0", "We saw la the end")]
    (warning,) = only(AudioWarning, events)
    assert (warning.code, warning.start, warning.end) == ("loop", 0, round(HOP_S, 3))
    assert len(engine.requests) == 1


async def test_a_loop_that_goes_on_is_taken_out_of_the_context():
    def write(number, context):
        return " la" * 300 if number == 1 or " la la" in context else f" w{number}"

    events, _ = await run(write, 4)
    assert said(events) == [("0", "w0 la w2 w3")]
    assert [warning.start for warning in only(AudioWarning, events)] == [
        round(HOP_S, 3)
    ]


PHRASE = " and then we went home"


async def test_a_phrase_that_the_context_makes_the_model_repeat_is_caught():
    def write(number, context):
        return (
            PHRASE
            if number == 3 or PHRASE in context
            else f" the words of w{number}, at length"
        )

    events, _ = await run(write, 6)
    (text,) = [text for _, text in said(events)]
    assert text.count(PHRASE) == 1 and "w4" in text and "w5" in text


async def test_what_people_really_repeat_is_kept():
    song = ["here", "we", "go", "round", "the", "bush"] * 60
    chunks = [" " + " ".join(song[i : i + 5]) for i in range(0, len(song), 5)]
    events, engine = await run(chunks)
    assert " ".join(text for _, text in said(events)) == " ".join(song)
    assert not only(AudioWarning, events)
    assert len(engine.requests) <= 8


async def test_the_same_text_for_every_window_is_told_and_left_out():
    events, _ = await run([PHRASE] * 20 + [" at last"])
    text = " ".join(text for _, text in said(events))
    assert text == (PHRASE * 5).strip() + " at last"
    warnings = only(AudioWarning, events)
    assert [w.start for w in warnings] == [round(n * HOP_S, 3) for n in range(5, 20)]


async def test_new_hotwords_apply_from_the_next_window_and_keep_the_speakers():
    session, engine = open_session([label(0) + "Hello", " Ada"])
    await session.transcribe(window(0))
    session.set_context("A talk.", "Ada, Grace")
    await session.transcribe(window(1))
    header = f"{streaming.INSTRUCTION} and extra info: A talk. Ada,Grace\n"
    assert engine.requests[1] == f"{header}<0>{label(0)}Hello|<1> Ada"


@pytest.mark.parametrize("prompt", ["a" * 16_001, "好" * 2000])
async def test_a_prompt_that_leaves_no_room_is_refused(prompt):
    session, _ = open_session([])
    with pytest.raises(VLLMValidationError, match="the limit is"):
        session.set_context(prompt)


@pytest.mark.parametrize("error", [GenerationError(), asyncio.CancelledError()])
async def test_a_session_goes_on_after_a_failed_window(error):
    def write(number, _):
        if number == 1:
            raise error
        return label(1) + "one" if number == 0 else " three"

    session, engine = open_session(write)
    await session.transcribe(window(0))
    with pytest.raises(type(error)):
        await session.transcribe(window(1))
    assert not engine.running
    await session.transcribe(window(2))
    assert said(session.end_turn()) == [("1", "one three")]


async def test_an_accepted_session_waits_out_a_full_queue():
    errors = [QueueOverflowError()]

    def write(*_):
        if errors:
            raise errors.pop()
        return "Here"

    assert said((await run(write, 1))[0]) == [("0", "Here")]
