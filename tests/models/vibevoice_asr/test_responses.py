# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Audio through the Responses API and /invocations, against chat completions."""

import io
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import httpx
import numpy as np
import openai
import pybase64
import pytest

from . import reference
from .audio import RATE, audio_part, encode, sound, user

CLIP = sound(2 * RATE, seed=20)
WAV = encode(CLIP)
BASE64 = pybase64.b64encode_as_string(WAV)
DATA_URL = f"data:audio/wav;base64,{BASE64}"
SHAPES = {
    "nested": audio_part(WAV),
    "flat": {"type": "input_audio", "audio_url": DATA_URL},
    "chat style": {"type": "audio_url", "audio_url": {"url": DATA_URL}},
    "file": {"type": "input_file", "file_data": DATA_URL, "filename": "a.wav"},
    "bare file": {"type": "input_file", "file_data": BASE64, "filename": "a.wav"},
}
MODES = {
    "plain": {},
    "stream": {"stream": True},
    "background": {"background": True},
}


def text(words):
    return {"type": "input_text", "text": words}


def linked(url):
    return {"type": "input_audio", "audio_url": url}


def respond(server, *items, extra=None, **options):
    return server.client.responses.create(
        input=list(items),
        include=["message.output_text.logprobs"],
        extra_body={"enable_response_messages": True, **(extra or {})},
        **{"max_output_tokens": 6, **options},
    )


def chat(server, *messages):
    return server.client.chat.completions.create(
        model=server.client.models.list().data[0].id,
        messages=list(messages),
        max_tokens=6,
        logprobs=True,
        extra_body={"return_token_ids": True},
    )


def prompt_ids(response):
    return response.input_messages[0]["tokens"]


def logprob_error(response, completion):
    """Unlike a few tokens, log-probabilities tell one recording from another."""
    pairs = zip(
        response.output[0].content[0].logprobs, completion.choices[0].logprobs.content
    )
    return max(abs(ours.logprob - theirs.logprob) for ours, theirs in pairs)


def assert_same(response, completion):
    assert prompt_ids(response) == completion.prompt_token_ids
    assert response.output_messages[0]["tokens"] == completion.choices[0].token_ids
    assert response.output_text == completion.choices[0].message.content
    assert logprob_error(response, completion) < 1e-4


def finished(server, response):
    deadline = time.monotonic() + 120
    while response.status in ("queued", "in_progress") and time.monotonic() < deadline:
        time.sleep(0.05)
        response = server.client.responses.retrieve(response.id)
    return response


def transcode(container, codec, video_codec=None):
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(codec, rate=RATE, layout="mono")
        if video_codec:
            video = output.add_stream(video_codec, rate=25, width=16, height=16)
            picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            output.mux(video.encode(picture) + video.encode(None))
        frame = av.AudioFrame.from_ndarray(CLIP[None], format="flt", layout="mono")
        frame.sample_rate = RATE
        output.mux(stream.encode(frame) + stream.encode(None))
    return pybase64.b64encode_as_string(file.getvalue())


@pytest.fixture(scope="module")
def expected(server):
    return chat(server, user(CLIP))


@pytest.fixture(scope="module")
def clip_file(media_folder):
    path = media_folder / "responses.wav"
    path.write_bytes(WAV)
    return path


@pytest.fixture(scope="module")
def web_port(clip_file):
    handler = partial(SimpleHTTPRequestHandler, directory=clip_file.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        yield web.server_port
        web.shutdown()


def test_audio_alone_gives_the_trained_prompt(server, tokenizer, expected):
    response = respond(server, user(CLIP))
    other = respond(server, user(sound(len(CLIP), seed=21)))

    assert prompt_ids(response) == tokenizer.encode(reference.trained_prompt(len(CLIP)))
    assert_same(response, expected)
    assert logprob_error(other, expected) > 1e-3


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("message", [{}, {"type": "message"}])
def test_every_shape_matches_chat(server, expected, shape, message):
    audio = SHAPES[shape]
    with_context = chat(server, user("Ada", CLIP))

    assert_same(respond(server, user(audio) | message), expected)
    assert_same(respond(server, user(text("Ada"), audio) | message), with_context)


def test_instructions_are_the_system_message(server):
    other = sound(RATE, seed=22)
    system = {"role": "system", "content": "Be exact."}

    response = respond(server, user(CLIP, text("Ada"), other), instructions="Be exact.")

    assert_same(response, chat(server, system, user(CLIP, "Ada", other)))


@pytest.mark.parametrize(
    ("name", "container", "codec"),
    [
        ("mpeg", "mp3", "mp3"),
        ("mp4", "mp4", "aac"),
        ("flac", "flac", "flac"),
        ("webm;codecs=opus,vorbis", "webm", "libopus"),
    ],
)
def test_format_names_anything_decodable(server, expected, name, container, codec):
    audio = {"data": transcode(container, codec), "format": name}
    message = user({"type": "input_audio", "input_audio": audio})

    response = respond(server, message)

    assert_same(response, chat(server, message))
    # A codec may pad the clip by a frame.
    assert abs(len(prompt_ids(response)) - len(expected.prompt_token_ids)) <= 1


@pytest.mark.parametrize(
    ("container", "codec", "video_codec", "media_type"),
    [
        ("webm", "libopus", "libvpx", "video/webm;codecs=vp8,opus"),
        ("mp4", "aac", "mpeg4", 'video/mp4; codecs="mp4v.20.8, mp4a.40.2"'),
        ("mpeg", "mp2", "mpeg1video", "video/mpeg"),
    ],
)
def test_video_file_gives_its_sound(server, container, codec, video_codec, media_type):
    data = transcode(container, codec, video_codec)
    expected = chat(server, user(pybase64.b64decode(data)))

    for file in (
        {"file_data": data, "filename": f"talk.{container}"},
        {"file_data": f"data:{media_type};base64,{data}"},
    ):
        assert_same(respond(server, user({"type": "input_file", **file})), expected)


def test_allowed_urls_are_read(server, expected, clip_file, web_port):
    for url in (clip_file.as_uri(), f"http://127.0.0.1:{web_port}/{clip_file.name}"):
        assert_same(respond(server, user(linked(url))), expected)
        file = {"type": "input_file", "file_url": url}
        assert_same(respond(server, user(file)), expected)


def test_other_urls_are_refused(server, clip_file, web_port, tmp_path):
    outside = tmp_path / "outside.wav"
    outside.write_bytes(WAV)
    causes = {
        outside.as_uri(): "allowed-local-media-path",
        clip_file.with_name("missing.wav").as_uri(): "no file",
        f"http://localhost:{web_port}/{clip_file.name}": "allowed domains",
    }
    for url, cause in causes.items():
        for part in (linked(url), {"type": "input_file", "file_url": url}):
            with pytest.raises(openai.BadRequestError, match=cause):
                respond(server, user(part))


def test_stream_gives_the_answer_and_stores_it(server, expected):
    events = list(respond(server, user(CLIP), stream=True))

    deltas = [e.delta for e in events if e.type == "response.output_text.delta"]
    assert "".join(deltas) == expected.choices[0].message.content
    assert events[-1].type == "response.incomplete"
    stored = server.client.responses.retrieve(events[-1].response.id)
    assert stored.output_text == "".join(deltas)


def test_only_stored_responses_are_retrieved(server, expected):
    kept, dropped = (respond(server, user(CLIP), store=s) for s in (True, False))

    assert_same(server.client.responses.retrieve(kept.id), expected)
    with pytest.raises(openai.NotFoundError):
        server.client.responses.retrieve(dropped.id)


def test_background_response_finishes(server, expected):
    queued = respond(server, user(CLIP), background=True)

    assert queued.status == "queued"
    assert_same(finished(server, queued), expected)


def test_background_stream_can_be_replayed(server, expected):
    events = list(respond(server, user(CLIP), background=True, stream=True))
    response = events[-1].response

    replayed = server.client.responses.retrieve(response.id, stream=True)

    assert [event.type for event in replayed] == [event.type for event in events]
    assert response.output_text == expected.choices[0].message.content


def test_status_tells_a_cut_off_answer_from_a_whole_one(server, expected):
    stop = {"stop_token_ids": [expected.choices[0].token_ids[2]]}

    cut, whole = respond(server, user(CLIP)), respond(server, user(CLIP), extra=stop)

    assert (cut.status, cut.output[0].status) == ("incomplete", "incomplete")
    assert cut.incomplete_details.reason == "max_output_tokens"
    assert (whole.status, whole.incomplete_details) == ("completed", None)


@pytest.mark.parametrize("instructions", [None, "Be exact."])
@pytest.mark.parametrize("message", [{}, {"type": "message"}])
def test_follow_ups_extend_the_prompt(server, instructions, message):
    audio, more = sound(40 * RATE, seed=23), sound(RATE, seed=24)
    url = f"data:audio/wav;base64,{audio_part(audio)['input_audio']['data']}"
    turns = [
        (user(linked(url), text("Ada")), user(audio, "Ada")),
        (user(text("Who spoke?")), user("Who spoke?")),
        (user(more), user(more)),
    ]
    history = [{"role": "system", "content": instructions}] if instructions else []
    earlier = None
    for item, chat_message in turns:
        response = respond(
            server,
            item | message,
            instructions=instructions,
            previous_response_id=earlier and earlier.id,
        )
        history.append(chat_message)
        assert_same(response, chat(server, *history))
        if earlier:
            prefix = prompt_ids(earlier)
            assert prompt_ids(response)[: len(prefix)] == prefix
            # The cache holds whole blocks, of at most 128 tokens.
            cached = response.usage.input_tokens_details.cached_tokens
            assert cached >= len(prefix) // 128 * 128 >= 256
        history.append({"role": "assistant", "content": response.output_text})
        earlier = response


def test_tool_and_reasoning_items_keep_the_audio_and_the_turns(server, tokenizer):
    thought = {"type": "reasoning_text", "text": "Look it up."}
    call = {"call_id": "call_1", "name": "names", "arguments": '{"team": 1}'}
    first = respond(
        server,
        user(CLIP),
        {"type": "reasoning", "id": "rs_1", "summary": [], "content": [thought]},
        {"type": "function_call", **call},
        {"type": "function_call_output", "call_id": "call_1", "output": "Ada, Grace"},
        user(text("Again.")),
    )

    second = respond(server, user(text("Thanks.")), previous_response_id=first.id)

    prompt = tokenizer.decode(prompt_ids(first))
    assert prompt.startswith(reference.trained_prompt(len(CLIP)))
    assert prompt.index("Ada, Grace") < prompt.index("Again.")
    assert prompt_ids(second)[: len(prompt_ids(first))] == prompt_ids(first)


BAD_PARTS = {
    "empty": (audio_part(b""), "not empty"),
    "no samples": (audio_part(CLIP[:0]), "no samples|empty"),
    "undecodable": (audio_part(b"not audio" * 20), "(?i)audio"),
    "not base64": (linked("data:audio/wav;base64,?!"), "(?i)base64"),
    "not a number": (audio_part(np.full(RATE, np.nan, np.float32)), "(?i)finite|NaN"),
    "no source": ({"type": "input_audio"}, "needs `audio_url`"),
    "marker": (text("<|box_start|>"), "audio marker"),
    "document": (
        {"type": "input_file", "file_data": "data:application/pdf;base64,AAAA"},
        "input_file",
    ),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", BAD_PARTS)
def test_bad_follow_up_is_a_400_and_spares_the_stored_response(server, fault, mode):
    part, cause = BAD_PARTS[fault]
    first = respond(server, user(CLIP))

    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        respond(server, user(CLIP, part), previous_response_id=first.id, **MODES[mode])

    assert caught.value.body["code"] == 400
    second = respond(server, user(text("Again.")), previous_response_id=first.id)
    answer = {"role": "assistant", "content": first.output_text}
    assert_same(second, chat(server, user(CLIP), answer, user("Again.")))


@pytest.mark.parametrize(
    ("seed", "options", "cause"),
    [
        (30, MODES["plain"], "(?i)length"),
        (31, MODES["stream"], "(?i)length"),
        (32, MODES["background"], "(?i)length"),
        (33, {"truncation": "auto"}, "would split or drop"),
    ],
)
def test_audio_of_an_overlong_prompt_can_be_sent_again(server, seed, options, cause):
    """The text fits the context until the audio's frames are added to it."""
    audio = sound(60 * RATE, seed=seed)
    room = server.client.models.list().data[0].max_model_len - 300

    with pytest.raises(openai.BadRequestError, match=cause):
        respond(server, user(audio, text("7" * room)), **options)

    assert_same(respond(server, user(audio)), chat(server, user(audio)))


@pytest.mark.parametrize("shape", ["nested", "chat style"])
def test_invocations_take_audio_as_chat_does(server, expected, shape):
    body = {"messages": [user(SHAPES[shape])], "max_tokens": 6}

    reply = httpx.post(
        f"{server.url}/invocations", json=body | {"return_token_ids": True}, timeout=120
    ).json()

    assert reply["prompt_token_ids"] == expected.prompt_token_ids
    assert reply["choices"][0]["token_ids"] == expected.choices[0].token_ids
