# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Audio parts of a Responses request become the parts that chat takes."""

import json

import pytest
from pydantic import ValidationError

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.responses.harmony import response_input_to_harmony
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.openai.responses.utils import construct_input_messages
from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media import MediaConnector

pytestmark = pytest.mark.skip_global_cleanup

DATA = "UklGRg=="
DATA_URL = f"data:audio/wav;base64,{DATA}"
OPAQUE_URL = f"data:application/octet-stream;base64,{DATA}"
URL = "https://example.com/talk.mp3"
TEXT = {"type": "input_text", "text": "Who speaks?"}


def encoded(**audio):
    return {"type": "input_audio", "input_audio": audio}


def linked(url):
    return {"type": "audio_url", "audio_url": {"url": url}}


def file(**fields):
    return {"type": "input_file", **fields}


def request_with(*parts, **message):
    return ResponsesRequest(input=[{"role": "user", "content": [*parts], **message}])


def chat_content(request):
    (message,) = construct_input_messages(request_input=request.input)
    return message["content"]


@pytest.mark.parametrize(
    "message", [{}, {"type": "message"}, {"id": "msg_1", "status": "completed"}]
)
@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (encoded(data=DATA, format="wav"), encoded(data=DATA, format="wav")),
        (encoded(data=DATA, format="flac"), encoded(data=DATA, format="flac")),
        (encoded(data=DATA), encoded(data=DATA)),
        (encoded(data=DATA_URL, format="wav"), linked(DATA_URL)),
        ({"type": "input_audio", "audio_url": URL}, linked(URL)),
        ({"type": "input_audio", "audio_url": {"url": URL}}, linked(URL)),
        (linked(URL), linked(URL)),
        ({"type": "audio_url", "audio_url": DATA_URL}, linked(DATA_URL)),
        (linked(URL) | {"uuid": "talk"}, linked(URL) | {"uuid": "talk"}),
        (
            {"type": "input_audio", "uuid": "talk"},
            {"type": "audio_url", "audio_url": None, "uuid": "talk"},
        ),
        (file(file_data=DATA_URL), linked(DATA_URL)),
        (file(file_data=DATA_URL, filename="talk.webm"), linked(DATA_URL)),
        (file(file_data=OPAQUE_URL), linked(OPAQUE_URL)),
        (
            file(file_data=OPAQUE_URL, filename="a.mp3"),
            encoded(data=DATA, format="mp3"),
        ),
        (file(file_data=DATA, filename="talk.wav"), encoded(data=DATA, format="wav")),
        (file(file_data=DATA), encoded(data=DATA)),
        (file(file_url=URL), linked(URL)),
    ],
)
def test_audio_becomes_a_chat_part_in_its_place(part, expected, message):
    assert chat_content(request_with(part, **message)) == [expected]
    assert chat_content(request_with(TEXT, part, TEXT, **message)) == [
        TEXT,
        expected,
        TEXT,
    ]


@pytest.mark.parametrize(
    "suffix",
    # What OpenAI's transcription route lists, and then other containers.
    ["flac", "mp3", "mp4", "mpeg", "mpga", "m4a", "ogg", "wav", "webm"]
    + ["MP4", "mkv", "mov", "avi", "3gp", "ts", "mts", "wma"],
)
def test_file_named_as_a_container_is_audio(suffix):
    url = f"https://example.com/talk.{suffix}"
    request = request_with(
        file(file_data=DATA, filename=f"talk.{suffix}"), file(file_url=url)
    )

    assert chat_content(request) == [encoded(data=DATA, format=suffix), linked(url)]


@pytest.mark.parametrize(
    "media_type",
    [
        "video/webm",
        "Video/MP4",
        "application/x-matroska",
        "audio/webm;codecs=opus",
        "video/webm;codecs=vp8,opus",
        'video/mp4; codecs="avc1.42E01E, mp4a.40.2"',
    ],
)
def test_data_url_typed_as_a_container_is_audio(media_type):
    url = f"data:{media_type};base64,{DATA}"

    assert chat_content(request_with(file(file_data=url), linked(url))) == [
        linked(url),
        linked(url),
    ]


def test_image_beside_audio_gets_its_default_detail():
    image = {"type": "input_image", "image_url": "https://example.com/slide.png"}

    content = chat_content(request_with(image, linked(URL)))

    assert content == [image | {"detail": "auto"}, linked(URL)]


@pytest.mark.filterwarnings("error")
def test_request_with_audio_survives_serialization():
    dumped = request_with(TEXT, linked(URL)).model_dump_json(exclude_unset=True)

    assert chat_content(ResponsesRequest(**json.loads(dumped))) == [TEXT, linked(URL)]


@pytest.mark.parametrize(
    "part",
    [
        file(file_data=f"data:application/pdf;base64,{DATA}", filename="talk.wav"),
        file(file_data=f"data:image/png;base64,{DATA}"),
        file(file_data=DATA, filename="notes.txt"),
        file(file_data=DATA, filename="notes.pdf"),
        file(file_url="https://example.com/notes.pdf"),
        file(file_id="file-1"),
    ],
)
def test_other_files_are_not_taken_for_audio(part):
    assert chat_content(request_with(part)) == [part]


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ({"type": "input_audio"}, "needs `audio_url`"),
        ({"type": "input_audio", "file_id": "file-1"}, "`file_id` is not supported"),
        ({"type": "input_audio", "audio_url": 7}, "needs `audio_url`"),
        ({"type": "input_audio", "input_audio": DATA}, "`input_audio.data`"),
        (encoded(data="", format="wav"), "not empty"),
        (encoded(data=[1], format="wav"), "`input_audio.data`"),
        (encoded(data=DATA) | {"audio_url": URL}, "not both"),
        (linked(""), "needs `audio_url`"),
        (linked("data:audio/wav,RIFF"), "base64"),
        (file(file_data="data:audio/wav,RIFF"), "base64"),
        (file(file_data="data:audio/wav"), "base64"),
    ],
)
def test_malformed_audio_is_refused_with_its_cause(part, cause):
    with pytest.raises(VLLMValidationError, match=cause):
        request_with(part)


@pytest.mark.parametrize(
    ("parts", "role", "cause"),
    [([], "narrator", "role"), ([{"type": "input_text"}], "user", "text")],
)
def test_rest_of_a_message_with_audio_is_validated(parts, role, cause):
    with pytest.raises(ValidationError) as caught:
        request_with(linked(URL), *parts, role=role)

    assert any(error["loc"][-1] == cause for error in caught.value.errors())


@pytest.mark.parametrize("message", [{}, {"type": "message"}])
def test_assistant_audio_is_refused_and_not_dropped(message):
    with pytest.raises(VLLMValidationError, match="assistant"):
        request_with(linked(URL), role="assistant", **message)


def test_harmony_refuses_audio_and_does_not_drop_it():
    (item,) = request_with(TEXT, linked(URL)).input

    with pytest.raises(VLLMValidationError, match="does not take audio"):
        response_input_to_harmony(item, [])


@pytest.mark.parametrize("name", ["wav", "mp3", "mpeg", "mp4", "flac", "x-m4a"])
def test_chat_takes_any_format_name(name):
    content = [encoded(data=DATA, format=name)]

    request = ChatCompletionRequest(messages=[{"role": "user", "content": content}])

    assert request.messages[0]["content"] == content


@pytest.mark.parametrize("name", ["missing.wav", "folder"])
def test_local_path_that_is_no_file_is_the_clients_error(tmp_path, name):
    (tmp_path / "folder").mkdir()
    connector = MediaConnector(allowed_local_media_path=str(tmp_path))

    with pytest.raises(VLLMValidationError, match="no file"):
        connector.fetch_audio((tmp_path / name).as_uri())
