# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Every name in `released_names.txt` is still where it was, and takes its arguments."""

import importlib
import inspect
import json
from inspect import Parameter
from pathlib import Path

import pytest

from vllm.entrypoints.speech_to_text.segments.answers import StreamEvents, whole_answer
from vllm.entrypoints.speech_to_text.segments.decoding import Decoding
from vllm.entrypoints.speech_to_text.segments.transcript import Transcript
from vllm.entrypoints.speech_to_text.transcription.protocol import TranscriptionRequest
from vllm.model_executor.models.vibevoice_asr_transcription import (
    VibeVoiceAsrTranscription,
)
from vllm.sampling_params import SamplingParams

from ..models.vibevoice_asr.test_recovery import TOKENIZER, Engine, said

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def read_list():
    modules = {}
    for line in Path(__file__).with_name("released_names.txt").read_text().splitlines():
        if line[:1].isalpha():
            entries = modules[line] = []
        elif line.startswith(" "):
            entries.append(line.strip())
    return modules


RELEASED = read_list()


def signature_fault(arguments, function):
    """Why a call that fitted `arguments` would now fail or mean something else."""
    old = inspect.signature(eval(f"lambda {arguments}: None")).parameters.values()
    new = inspect.signature(function)
    positional = [p.name for p in old if p.kind in POSITIONAL]
    now = [p.name for p in new.parameters.values() if p.kind in POSITIONAL]
    if any(a != b for a, b in zip(positional, now)):
        return f"its positional arguments are {now}"
    kinds = {p.kind for p in new.parameters.values()}
    if any(p.kind in VARIADIC and p.kind not in kinds for p in old):
        return "it no longer takes any number of arguments"
    named = [p for p in old if p.kind not in VARIADIC]
    try:
        for given in (named, [p for p in named if p.default is p.empty]):
            keywords = {p.name: 0 for p in given if p.kind not in POSITIONAL}
            new.bind(*(0 for p in given if p.kind in POSITIONAL), **keywords)
    except TypeError as error:
        return str(error)
    return None


def fault(module, entry):
    path, bracket, arguments = entry.removesuffix(")").partition("(")
    value = module
    for name in path.split("."):
        # A field with no default is only an annotation.
        classes = getattr(value, "__mro__", ())
        if not hasattr(value, name):
            declared = any(name in inspect.get_annotations(c) for c in classes)
            return None if declared and not bracket else "it is gone"
        value = getattr(value, name)
    return signature_fault(arguments, value) if bracket else None


@pytest.mark.parametrize("name", RELEASED)
def test_released_names_remain(name):
    module = importlib.import_module(name)
    faults = {entry: fault(module, entry) for entry in RELEASED[name]}
    assert [f"{entry}: {why}" for entry, why in faults.items() if why] == []


@pytest.mark.parametrize(
    ("function", "fits"),
    [
        (lambda a, b=0, *, c=0: None, True),
        (lambda a, b=0, new=0, c=0: None, True),
        (lambda *args, **kwargs: None, True),
        (lambda a, new=0, b=0, *, c=0: None, False),
        (lambda renamed, b=0, *, c=0: None, False),
        (lambda a, b, *, c=0: None, False),
        (lambda a, b=0: None, False),
        (lambda a, b=0, *, c=0, new: None, False),
    ],
)
def test_a_changed_signature_is_told_from_an_extended_one(function, fits):
    assert (signature_fault("a, b=..., *, c=...", function) is None) == fits


@pytest.mark.asyncio
async def test_released_classes_still_give_an_answer_and_events():
    engine = Engine([f"[{said(0, 1, 'One.')},{said(1, 2, 'Two.')}]"], 7)

    async def submit(answer, params):
        return engine.generate(2, answer, params)

    transcript = Transcript(lambda: VibeVoiceAsrTranscription.get_segment_parser(2))
    decoding = Decoding("id", transcript, TOKENIZER, SamplingParams(), submit)
    request = TranscriptionRequest.model_construct(response_format="json")
    events = StreamEvents(request, decoding)
    lines = [events.of(news=event) async for event in await decoding.start()]
    deltas = [json.loads(line[6:])["delta"] for line in lines if line]
    done = json.loads(events.done()[6:])
    whole = whole_answer(request, decoding, 2)
    assert "".join(deltas) == done["text"] == whole.text == "One. Two."
    assert done["finish_reason"] == whole.finish_reason == "stop"
