# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An option is declared once, so every way of asking has it, with the same bounds."""

import io
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import soundfile
from fastapi import UploadFile

from vllm.entrypoints.speech_to_text.segments.audio.recording import (
    Recording,
    SamplesFile,
)
from vllm.entrypoints.speech_to_text.segments.decoding.options import (
    TranscriptionOptions,
)
from vllm.entrypoints.speech_to_text.segments.options import (
    PlainOptions,
    RecordingOptions,
)
from vllm.entrypoints.speech_to_text.segments.server.request import get_options
from vllm.entrypoints.speech_to_text.segments.server.selection import _WithoutAdapter
from vllm.entrypoints.speech_to_text.segments.transcript.result import (
    TranscriptionResult,
)
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment
from vllm.entrypoints.speech_to_text.transcription.protocol import TranscriptionRequest
from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_limits import AudioLimits, OperatorLimits
from vllm.multimodal.media.audio_stream import AudioWorkers
from vllm.sampling_params import SamplingParams

pytestmark = pytest.mark.skip_global_cleanup


def options(**given):
    return TranscriptionOptions(**{"sampling_params": SamplingParams()} | given)


def request(**fields):
    return TranscriptionRequest(file=UploadFile(io.BytesIO()), **fields)


@pytest.mark.parametrize(
    "given",
    [
        {"window_seconds": -1},
        {"window_seconds": float("inf")},
        {"start": float("nan")},
        {"end": 0},
        {"end": 5, "start": 5},
        {"max_speakers": 101},
        {"audio_track": -1},
        {"max_completion_tokens": 0},
    ],
)
def test_python_and_a_request_refuse_the_same(given):
    name = next(iter(given))
    with pytest.raises(VLLMValidationError, match=name):
        options(**given)
    with pytest.raises(VLLMValidationError, match=name):
        get_options(request(**given), {})


@pytest.mark.parametrize(("stream", "interval"), [(True, None), (False, 16)])
def test_only_a_stream_is_read_token_by_token(stream, interval):
    params = get_options(request(stream=stream), {}).sampling_params
    assert params.stream_interval == interval


def test_python_refuses_what_is_no_option():
    with pytest.raises(VLLMValidationError, match="hotword"):
        options(hotword="vLLM")
    with pytest.raises(VLLMValidationError, match="n must be 1"):
        options(sampling_params=SamplingParams(n=2))


def test_a_request_has_every_option():
    missing = (
        PlainOptions.model_fields.keys() - TranscriptionRequest.model_fields.keys()
    )
    # OpenAI's name for it is `include[]=logprobs`.
    assert missing == {"logprobs"}


def test_hotwords_may_be_a_list():
    assert options(hotwords=["Ada", "vLLM"]).hotwords == "Ada, vLLM"


@pytest.mark.parametrize(("given", "limit"), [({}, None), ({"max_tokens": 99}, 99)])
def test_only_a_limit_that_was_set_bounds_the_tokens(given, limit):
    params = SamplingParams(temperature=0, **given)
    assert options(sampling_params=params).max_completion_tokens == limit
    assert params == SamplingParams(temperature=0, **given)


@pytest.mark.parametrize("language", ["zh", "zh_CN", "ZH-Hans", "zh_TW.UTF-8", "ja_JP"])
def test_a_language_may_be_written_as_a_locale(language):
    result = TranscriptionResult(language)
    for text in ("你好", "OK"):
        result.add(Segment(0, 1, "0", text))
    assert result.text == "你好OK"


def test_an_array_is_limited_by_its_length_and_not_by_its_size():
    limits = AudioLimits(16000, 10, "the test", 1, OperatorLimits())
    stereo = np.full((2, 9 * 48000), 2**13, np.int16)
    file = SamplesFile(stereo, 48000, limits)
    assert len(file.getbuffer()) > limits.max_file_bytes
    recording = Recording(file, None, limits, RecordingOptions(), TranscriptionResult())
    recording.measure()
    recording.cut(10, 10)
    (window,) = recording.next_windows()
    assert (window.duration, np.median(window.audio)) == pytest.approx((9, 0.25))
    with pytest.raises(VLLMValidationError, match="longer than"):
        SamplesFile(stereo, 24000, limits)


@pytest.mark.asyncio
@pytest.mark.parametrize(
    "field", [{"start": 3}, {"background": True}, {"metadata": "{}"}]
)
async def test_a_model_without_an_adapter_refuses_what_it_would_ignore(field):
    with pytest.raises(VLLMValidationError, match=f"does not take {next(iter(field))}"):
        await _WithoutAdapter._check_model(SimpleNamespace(), request(**field))


def test_a_decoders_crash_leaves_the_windows_before_it_and_a_gap(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.full(300 * 16000, 0.5), 16000)
    limits = AudioLimits(16000, 300, "the test", 99, OperatorLimits())
    result, before = TranscriptionResult(), set(psutil.Process().children())
    with path.open("rb") as file:
        recording = Recording(
            file, None, limits, RecordingOptions(), result, AudioWorkers()
        )
        recording.measure()
        recording.cut(30, 30)
        windows = recording.next_windows()
        (worker,) = set(psutil.Process().children()) - before
        worker.kill()
        while not recording.finished:
            windows += recording.next_windows()
    (warning,) = result.warnings
    assert (warning.code, result.finish_reason) == ("not_read", "length")
    assert 30 < warning.start == windows[-1].end < 300
    assert "The decoder stopped" in warning.message
