# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A batch that is stopped keeps its finished lines, and a later run adds the rest."""

import asyncio
import io
import json
import signal

import pytest
from starlette.responses import JSONResponse

from vllm.entrypoints.launchers.run_batch import BatchProgressTracker, dispatch_batch
from vllm.entrypoints.launchers.utils import batch_resume
from vllm.entrypoints.launchers.utils.signals import exit_on_signals

pytestmark = pytest.mark.skip_global_cleanup


def request(id):
    body = {"prompt": id}
    return json.dumps(
        {"custom_id": id, "method": "POST", "url": "/v1/completions", "body": body}
    )


def ids(text):
    return [json.loads(line)["custom_id"] for line in text.splitlines()]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_keeps_the_lines_behind_a_slow_one(number):
    output = io.StringIO()

    async def handler(request):
        if request.prompt == "last":
            signal.raise_signal(number)
        if request.prompt in ("slow", "last"):
            await asyncio.Event().wait()
        return JSONResponse({"text": request.prompt})

    async def run():
        endpoint = {
            "url": "/v1/completions",
            "handler_getter": lambda: handler,
            "wrapper_fn": None,
        }
        lines = map(request, ["a", "slow", "b", "c", "last"])
        with exit_on_signals():
            await dispatch_batch(
                lines, output, {"": endpoint}, BatchProgressTracker(), 2, 9
            )

    with pytest.raises(SystemExit) as stop:
        asyncio.run(run())
    assert (stop.value.code, ids(output.getvalue())) == (128 + number, ["a", "b", "c"])


def test_resuming_runs_what_is_missing_failed_or_half_written(tmp_path):
    def answer(id, error=None):
        return (
            json.dumps({"custom_id": id, "response": {"body": id}, "error": error})
            + "\n"
        )

    lines = [*map(request, "abcdbe"), "", "not JSON"]
    output = tmp_path / "out"
    output.write_text(
        answer("b")
        + answer("gone")
        + answer("c", "500")
        + answer("e")
        + answer("a")[:-9]
    )

    answered = batch_resume.keep_answers(output)
    missing = list(batch_resume.unanswered(lines, answered))
    assert missing == [*map(request, "acdb"), "not JSON"]

    with output.open("a") as file:
        file.writelines(map(answer, [*"acdb", None]))
    batch_resume.restore_order(lines, output)
    assert ids(output.read_text()) == [*"abcdbe", None, "gone"]
