# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads a transcription request: each field is honoured, refused or warned of."""

import math
from typing import Any

import pybase64

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_stream import AudioWarning

from ..transcription.protocol import TranscriptionRequest
from ._source import MIN_WINDOW_S, TranscriptionOptions
from .transcript.cues import MIN_LINE_WIDTH, CueStyle

_STREAMED_FORMATS = ("json", "text", "diarized_json", "srt", "vtt")
_SUBTITLE_FORMATS = ("srt", "vtt")
_CUE_FIELDS = ("max_line_width", "max_line_count", "speaker_labels")
_MAX_KNOWN_SPEAKERS = 16
_MAX_NAME_CHARACTERS = 64
# Some tools send one of OpenAI's model names, whatever the server has.
_OPENAI_MODELS = ("gpt-", "whisper-1")


def _check(parameter: str, is_valid: object, rule: str) -> None:
    if not is_valid:
        raise VLLMValidationError(f"{parameter} {rule}.", parameter=parameter)


def refuse_unsupported(request: TranscriptionRequest) -> None:
    """Refuse by name what would otherwise be ignored in silence."""
    refusals: list[tuple[str, object, str]] = [
        ("include", set(request.include) - {"logprobs"}, "can include only logprobs"),
        ("to_language", request.to_language, "does not do translation"),
        ("use_beam_search", request.use_beam_search, "does not use beam search"),
        ("transcript_mode", request.transcript_mode, "has no transcript_mode"),
        ("ignore_eos", request.ignore_eos, "ends with the audio: it has no ignore_eos"),
        ("n", request.n != 1, "gives one transcript a request"),
        (
            "stream",
            request.stream and request.response_format not in _STREAMED_FORMATS,
            f"streams only these formats: {', '.join(_STREAMED_FORMATS)}",
        ),
    ]
    for parameter, asked, reason in refusals:
        if asked:
            raise VLLMValidationError(f"This model {reason}.", parameter=parameter)


def _check_values(request: TranscriptionRequest) -> None:
    for name, least in (
        ("window_seconds", MIN_WINDOW_S),
        ("audio_track", 0),
        ("max_line_count", 1),
        ("max_completion_tokens", 1),
    ):
        value = getattr(request, name)
        is_valid = value is None or least <= value < math.inf
        _check(name, is_valid, f"must be at least {least}")
    width = request.max_line_width
    is_valid = not width or width >= MIN_LINE_WIDTH
    _check("max_line_width", is_valid, f"must be 0, or at least {MIN_LINE_WIDTH}")


def hotwords(request: TranscriptionRequest) -> str:
    """The `hotwords` field and OpenAI's `keywords[]`, as one list."""
    words = [request.hotwords or "", *request.keywords]
    return ", ".join(word.strip() for word in words if word.strip())


def get_language(request: TranscriptionRequest) -> str | None:
    """`language`, or else the first of `languages[]`."""
    return request.language or next(filter(None, request.languages), None)


def get_cue_style(request: TranscriptionRequest) -> CueStyle:
    asked = {name: getattr(request, name) for name in _CUE_FIELDS}
    return CueStyle(
        **{name: value for name, value in asked.items() if value is not None},
        names=frozenset(name.strip() for name in request.known_speaker_names),
        language=get_language(request),
    )


def _decode_data_url(url: str) -> bytes:
    header, _, data = url.rpartition(",")
    header = header.lower()
    rule = "must be data URLs: data:<type>;base64,<data>"
    is_valid = header.startswith("data:") and header.endswith(";base64")
    _check("known_speaker_references", is_valid, rule)
    try:
        return pybase64.b64decode(data)
    except ValueError as error:
        raise VLLMValidationError(
            f"known_speaker_references {rule}. {error}",
            parameter="known_speaker_references",
        ) from error


def _known_speakers(request: TranscriptionRequest) -> dict[str, bytes]:
    names = [name.strip() for name in request.known_speaker_names]
    references = request.known_speaker_references
    for is_valid, rule in (
        (len(names) == len(references), "and known_speaker_references must pair up"),
        (len(names) <= _MAX_KNOWN_SPEAKERS, f"takes up to {_MAX_KNOWN_SPEAKERS} names"),
        (len(set(names)) == len(names), "must not repeat a name"),
        (
            all(0 < len(name) <= _MAX_NAME_CHARACTERS for name in names),
            f"must each have 1 to {_MAX_NAME_CHARACTERS} characters",
        ),
    ):
        _check("known_speaker_names", is_valid, rule)
    return dict(zip(names, map(_decode_data_url, references)))


def _wants_paragraphs(request: TranscriptionRequest) -> bool:
    is_whole_text = request.response_format == "text" and not request.stream
    return is_whole_text and bool(request.speaker_labels)


def _shows_speakers(request: TranscriptionRequest) -> bool:
    return (
        request.response_format not in ("json", "text")
        or "word" in request.timestamp_granularities
        or _wants_paragraphs(request)
    )


def get_options(
    request: TranscriptionRequest, default_sampling_params: dict[str, Any]
) -> TranscriptionOptions:
    refuse_unsupported(request)
    _check_values(request)
    params = request.to_sampling_params(1, default_sampling_params)
    params.max_tokens = request.max_completion_tokens
    has_words = "word" in request.timestamp_granularities
    has_cues = request.response_format in _SUBTITLE_FORMATS
    known_speakers = _known_speakers(request)
    has_speakers = _shows_speakers(request)
    return TranscriptionOptions(
        params,
        prompt=request.prompt,
        hotwords=hotwords(request),
        language=get_language(request),
        window_seconds=request.window_seconds,
        known_speakers=known_speakers,
        multichannel=request.multichannel,
        audio_track=request.audio_track,
        link_speakers=has_speakers or bool(known_speakers),
        time_words=has_words or (has_cues and request.max_line_width != 0),
        max_speakers=request.max_speakers,
        start=request.start or 0,
        end=request.end,
        logprobs=bool(request.include),
        prediction=request.prediction,
    )


def warn_of_unused_fields(request: TranscriptionRequest) -> list[AudioWarning]:
    """Name the fields that are unknown, or that this format has no place for."""
    extras = request.model_extra or {}
    unused = [
        name[:_MAX_NAME_CHARACTERS]
        for name, value in extras.items()
        # The server cuts a recording as it sees fit, which is what "auto" asks.
        if value is not None and (name, value) != ("chunking_strategy", "auto")
    ]
    # Only beam search reads these.
    unused += ["length_penalty"] * (request.length_penalty != 1)
    unused += ["include_stop_str_in_output"] * request.include_stop_str_in_output
    format = request.response_format
    is_whole_text = format == "text" and not request.stream
    if format not in _SUBTITLE_FORMATS:
        names = set(_CUE_FIELDS) - {"speaker_labels"} if is_whole_text else _CUE_FIELDS
        unused += sorted(name for name in names if getattr(request, name) is not None)
    if "word" in request.timestamp_granularities and is_whole_text:
        unused.append("timestamp_granularities")
    if not _shows_speakers(request):
        unused += [
            n for n in ("known_speaker_names", "max_speakers") if getattr(request, n)
        ]
    if (
        request.include
        and format in ("text", *_SUBTITLE_FORMATS)
        and not request.stream
    ):
        unused.append("include")
    unused += ["background"] * request.background
    message = f"These fields have no effect on this request: {', '.join(unused)}."
    if request.background:
        message += " Jobs need a server with VLLM_TRANSCRIPTION_STORE."
    return [AudioWarning("unused_fields", message)] if unused else []
