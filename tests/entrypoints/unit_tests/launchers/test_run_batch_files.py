# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a transcription handler gets from a batch line's `file_url`."""

from pathlib import Path

import pytest

from vllm.entrypoints.launchers.run_batch import (
    BatchTranscriptionRequest,
    make_transcription_wrapper,
)
from vllm.utils.mem_constants import MiB_bytes

pytestmark = [pytest.mark.skip_global_cleanup, pytest.mark.asyncio]


async def upload(url, folder="", **fields):
    async def handler(audio_data, request):
        return audio_data, request

    wrap = make_transcription_wrapper(False, allowed_local_media_path=str(folder))
    line = BatchTranscriptionRequest.model_validate({"file_url": url, **fields})
    return await wrap(handler)(line)


async def test_allowed_file_is_uploaded_by_its_name(tmp_path):
    (path := tmp_path / "first call.ulaw").write_bytes(b"sound")

    data, request = await upload(path.as_uri(), tmp_path)

    assert (data, request.file.filename) == (b"sound", "first call.ulaw")


async def test_other_files_are_refused(tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    (outside := tmp_path / "outside.wav").write_bytes(b"sound")
    (allowed / "link.wav").symlink_to(outside)

    for path, folder, cause in [
        (outside, "", "without `--allowed-local-media-path`"),
        (outside, allowed, "must be a subpath"),
        (allowed / ".." / "outside.wav", allowed, "must be a subpath"),
        (allowed / "link.wav", allowed, "must be a subpath"),
        (allowed / "missing.wav", allowed, "missing.wav"),
    ]:
        error = (await upload(path.as_uri(), folder)).error
        assert error.code == 400
        assert cause in error.message


async def test_large_file_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_MAX_AUDIO_CLIP_FILESIZE_MB", "1")
    (path := tmp_path / "long.wav").write_bytes(bytes(MiB_bytes + 1))
    monkeypatch.setattr(Path, "read_bytes", lambda _: pytest.fail("It was read."))

    response = await upload(path.as_uri(), tmp_path)

    assert "Maximum file size exceeded" in response.error.message


@pytest.mark.parametrize(
    "media_type",
    ["", "audio/webm;codecs=opus", 'video/mp4; codecs="avc1.42E01E, mp4a.40.2"'],
)
async def test_data_url_may_have_parameters(media_type):
    data, _ = await upload(f"data:{media_type};base64,c291bmQ=")

    assert data == b"sound"


async def test_data_url_is_named_for_its_type():
    _, request = await upload("data:audio/x-flac;rate=8000;base64,c291bmQ=")

    assert request.file.filename == "audio.flac"


async def test_fields_reach_the_handler_as_they_were_given():
    fields = {"timestamp_granularities[]": ["word"], "language": "en"}

    _, request = await upload("data:;base64,c291bmQ=", **fields)

    assert (request.timestamp_granularities, request.language) == (["word"], "en")
    assert "temperature" not in request.model_fields_set
