# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An invalid line of a batch fails alone."""

import codecs
import io
import json

import pytest
from starlette.responses import JSONResponse

from vllm.entrypoints.launchers.run_batch import (
    BatchProgressTracker,
    dispatch_batch,
    open_batch_input,
    validate_batch,
)

pytestmark = [pytest.mark.skip_global_cleanup, pytest.mark.asyncio]


def line(custom_id="bad", url="/v1/completions", **body):
    request = {"custom_id": custom_id, "method": "POST", "url": url, "body": body}
    return json.dumps(request).encode()


GOOD = line("good", prompt="Hello")


async def run(path, content):
    async def handler(request):
        return JSONResponse({"text": request.prompt})

    endpoint = {
        "url": "/v1/completions",
        "handler_getter": lambda: handler,
        "wrapper_fn": None,
    }
    path.write_bytes(content)
    output = io.StringIO()
    async with open_batch_input(str(path), None) as file:
        count = validate_batch(file)
        file.seek(0)
        await dispatch_batch(file, output, {"": endpoint}, BatchProgressTracker(), 2)
    results = [json.loads(text) for text in output.getvalue().splitlines()]
    assert len(results) == count
    return results


@pytest.mark.parametrize(
    ("bad", "custom_id", "cause"),
    [
        (line(prompt="Hello", max_tokens="many"), "bad", "max_tokens"),
        (line(prompt=""), "bad", "prompt"),
        (line(url="/v1/audio/transcriptions", file="a.wav"), "bad", "file_url"),
        (line(url=None), "bad", "url"),
        (line(7, prompt="Hello"), "7", "custom_id"),
        (b'{"custom_id": "bad", "method": "POST", "body": {}}', "bad", "url"),
        (line(prompt="Hello")[:-5], "bad", "JSON"),
        (line(prompt="Hello").replace(b"Hello", b"H\xe9llo"), "bad", "unicode"),
        (b"{}", None, "custom_id"),
        (b"[1, 2]", None, "object"),
        (b"Not JSON", None, "JSON"),
    ],
)
async def test_other_lines_run(tmp_path, bad, custom_id, cause):
    results = await run(tmp_path / "batch.jsonl", b"\n".join([GOOD, bad, GOOD]))

    assert [r["custom_id"] for r in results] == ["good", custom_id, "good"]
    assert [r["response"]["status_code"] for r in results] == [200, 400, 200]
    assert cause in results[1]["error"]["error"]["message"]


async def test_byte_order_mark_does_not_make_a_line_invalid(tmp_path):
    (result,) = await run(tmp_path / "batch.jsonl", codecs.BOM_UTF8 + GOOD + b"\r\n")

    assert result["response"]["body"] == {"text": "Hello"}


async def test_file_with_no_valid_line_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no valid request"):
        await run(tmp_path / "batch.csv", b"id,prompt\n1,Hello\n")
