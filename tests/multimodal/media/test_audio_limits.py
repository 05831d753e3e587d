# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import asyncio
import io
import threading
import tracemalloc
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pybase64
import pytest

from vllm.connections import HTTPConnection, MediaRequestDownloadBudget
from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media import MediaConnector, audio_limits
from vllm.multimodal.media.audio_limits import AudioLimits, OperatorLimits
from vllm.multimodal.media.audio_stream import AudioReadCancelledError
from vllm.multimodal.media.base import MediaDecodedBudget

from .audio_files import save

pytestmark = pytest.mark.skip_global_cleanup

LIMITS = AudioLimits(8000, 1000, "--some-flag", default_file_mb=400)


def silence(seconds, **kind):
    return save(np.zeros(seconds * 8000), 8000, to_rate=8000, **kind)


def fetch(data, limits=LIMITS, **kwargs):
    url = f"data:audio/wav;base64,{pybase64.b64encode(data).decode()}"
    connector = MediaConnector(
        audio_limits=limits, decoded_budget=MediaDecodedBudget(), **kwargs
    )
    return connector.fetch_audio(url)[0]


def test_model_lifts_the_defaults_for_itself_alone():
    data = silence(900, codec="pcm_f32le")
    assert len(fetch(data)) == 900 * 8000
    with pytest.raises(VLLMValidationError, match="file size"):
        fetch(data, limits=None)


@pytest.mark.parametrize(
    ("name", "value", "limit"),
    [
        ("VLLM_MAX_AUDIO_CLIP_FILESIZE_MB", "1", "1 MiB"),
        ("VLLM_MAX_AUDIO_DECODE_DURATION_S", "600", "600 s"),
        ("VLLM_MAX_AUDIO_DECODE_BYTES", "320000", "10 s"),
        ("VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES", "320000", ""),
    ],
)
def test_operators_setting_wins(monkeypatch, name, value, limit):
    monkeypatch.setenv(name, value)
    with pytest.raises((ValueError, VLLMValidationError), match=f"{limit}.*{name}"):
        fetch(silence(700))


@pytest.mark.parametrize("unlimited", ["0", "99999"])
def test_nothing_raises_the_models_longest(monkeypatch, unlimited):
    monkeypatch.setenv("VLLM_MAX_AUDIO_DECODE_DURATION_S", unlimited)
    asked = {"audio": {"limits": None, "max_duration_s": 1e9, "audio_backend": "pyav"}}
    with pytest.raises(VLLMValidationError, match="1000 s.*--some-flag"):
        fetch(silence(1001), media_io_kwargs=asked)


def test_long_recording_is_refused_before_it_costs_memory():
    data = silence(60, format="adts", codec="aac") * 600
    tracemalloc.start()
    with pytest.raises(VLLMValidationError, match="longer than the limit"):
        fetch(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5 * len(data) < 1000 * 8000 * 4


def test_download_limits_follow_the_model(tmp_path, monkeypatch):
    with (tmp_path / "long.wav").open("wb") as file:
        file.write(silence(1) + b"JUNK" + (260 * 2**20).to_bytes(4, "little"))
        file.truncate(file.tell() + 260 * 2**20)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def download():
            connector = MediaConnector(
                connection=HTTPConnection(),
                download_budget=MediaRequestDownloadBudget(),
                audio_limits=LIMITS,
            )
            url = f"http://127.0.0.1:{server.server_port}/long.wav"
            return connector.fetch_audio(url)[0]

        assert len(download()) == 8000
        monkeypatch.setenv("VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB", "256")
        with pytest.raises(Exception, match="VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB"):
            download()
        server.shutdown()


def test_one_pass_refusal_points_to_the_route_that_takes_more():
    with pytest.raises(VLLMValidationError, match="1000 s.*/v1/audio/transcriptions"):
        fetch(silence(1001))


@pytest.mark.parametrize(
    ("operator", "limit", "setting"),
    [
        (OperatorLimits(), 86400, "vLLM"),
        (OperatorLimits(duration_s=10**6), 86400, "vLLM"),
        (OperatorLimits(duration_s=5000), 5000, "DECODE_DURATION_S"),
        (OperatorLimits(decoded_bytes=320000), 10, "DECODE_BYTES"),
    ],
)
def test_windows_take_a_day_unless_the_operator_says_less(operator, limit, setting):
    limits = replace(LIMITS, operator=operator).for_windows()
    limits.check_duration(limit)
    with pytest.raises(VLLMValidationError, match=f"{limit} s.*{setting}.*Split it"):
        limits.check_duration(limit + 0.001)


def test_resolved_limits_do_not_follow_the_environment(monkeypatch):
    monkeypatch.setenv("VLLM_MAX_AUDIO_CLIP_FILESIZE_MB", "3")
    limits = replace(LIMITS, operator=OperatorLimits.from_env())
    monkeypatch.setenv("VLLM_MAX_AUDIO_CLIP_FILESIZE_MB", "1")
    monkeypatch.setenv("VLLM_MAX_AUDIO_DECODE_DURATION_S", "1")
    assert limits.max_file_bytes == 3 * 2**20
    assert len(limits.decode(io.BytesIO(silence(2)))) == 16000


def test_headerless_audio_goes_by_its_url(tmp_path):
    data = silence(2, format="mulaw", codec="pcm_mulaw")
    (tmp_path / "call.ulaw").write_bytes(data)
    connector = MediaConnector(audio_limits=LIMITS, allowed_local_media_path=tmp_path)
    for url in (
        (tmp_path / "call.ulaw").as_uri(),
        f"data:audio/PCMU;base64,{pybase64.b64encode(data).decode()}",
        f"data:audio/x-mulaw;base64,{pybase64.b64encode(data).decode()}",
    ):
        assert len(connector.fetch_audio(url)[0]) == 16000


@pytest.mark.asyncio
async def test_cancelled_chat_stops_its_decoding(monkeypatch):
    started, resume, ended = (threading.Event() for _ in range(3))
    read_mono, errors = audio_limits.read_mono, []

    def read_when_told(reader):
        started.set()
        resume.wait(60)
        try:
            return read_mono(reader)
        except Exception as error:
            errors.append(type(error))
            raise
        finally:
            ended.set()

    monkeypatch.setattr(audio_limits, "read_mono", read_when_told)
    url = f"data:audio/wav;base64,{pybase64.b64encode(silence(2)).decode()}"
    connector = MediaConnector(audio_limits=LIMITS)
    task = asyncio.create_task(connector.fetch_audio_async(url))
    await asyncio.to_thread(started.wait, 60)
    task.cancel()
    await asyncio.wait([task])
    resume.set()
    await asyncio.to_thread(ended.wait, 60)
    assert errors == [AudioReadCancelledError]
