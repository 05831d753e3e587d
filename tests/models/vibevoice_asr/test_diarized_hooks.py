# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A model that has only vLLM's diarized hooks: ours on the Transformers back end."""

import httpx
import pytest
import srt
from transformers import AutoTokenizer, GenerationConfig

from . import scripted
from .audio import RATE, encode, sound
from .server import SMALL, serve
from .web import serve_files

pytestmark = pytest.mark.slow_test

ROUTE = "/v1/audio/transcriptions"
# The back end takes the checkpoint's template. A script needs a letter and a newline.
TEMPLATE = (
    "<|object_ref_start|><|box_start|><|object_ref_end|>"
    "{{ messages[0].content[1:] | map(attribute='text') | join }}{{ '\\n' }}"
)


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    folder = scripted.save(tmp_path_factory.mktemp("peer"), hf_layout=True)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    end = AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids(scripted.END)
    GenerationConfig(eos_token_id=end).save_pretrained(folder)
    flags = ["--model-impl=transformers", "--max-model-len=2048", "--dtype=float32"]
    with serve(folder, *flags, *SMALL) as server:
        assert "Resolved architecture: TransformersMultiModal" in server.log
        yield server


def post(server, script, seconds, **fields):
    files = {"file": ("clip.wav", encode(sound(seconds * RATE)))}
    fields["prompt"] = scripted.SCRIPTS[script][0]
    response = httpx.post(server.url + ROUTE, files=files, data=fields, timeout=None)
    return response.raise_for_status()


def test_a_loop_is_retried_and_the_stretch_keeps_its_times(peer):
    fields = {"response_format": "srt", "start": 10, "max_line_width": 0}
    response = post(peer, "word loop", 12, **fields)
    first, second = srt.parse(response.text)
    assert response.headers["x-finish-reason"] == "stop"
    assert (first.start.seconds, first.content) == (10, "Speaker 0: Good start")
    assert "We saw" in second.content and second.content.endswith("end.")


def test_a_long_recording_is_cut_into_windows(peer):
    fields = {"response_format": "diarized_json", "window_seconds": 5}
    segments = post(peer, "word loop", 12, **fields).json()["segments"]
    starts = [s["start"] for s in segments if s["text"] == "Good start"]
    assert len(starts) >= 3 and starts[-1] > 7


def test_a_plain_request_stays_with_vllm(peer):
    assert post(peer, "nothing", 1).json().keys() == {"text", "usage"}


def test_a_plain_request_may_give_a_url_and_is_warned_of_metadata(peer):
    with serve_files({"/clip.wav": encode(sound(RATE))}) as web:
        fields = {"file_url": f"{web.url}/clip.wav", "prompt": "B"}
        answer = httpx.post(peer.url + ROUTE, data=fields, timeout=None).json()
    assert answer == post(peer, "nothing", 1).json()
    (warning,) = post(peer, "nothing", 1, metadata="{}").json()["warnings"]
    assert "metadata" in warning["message"]
