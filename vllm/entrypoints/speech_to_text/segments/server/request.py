# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Reads a transcription request: each field is honoured, refused or warned of."""

from typing import Any

import pybase64

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_stream import AudioWarning

from ...transcription.protocol import TranscriptionRequest
from ...transcription.segment_fields import SegmentRequestFields
from ..decoding.options import UNSTREAMED_TOKENS, TranscriptionOptions
from ..decoding.source import SegmentSource
from ..formats.cues import CueStyle
from ..options import MAX_NAME_CHARACTERS, PlainOptions, StyleOptions

_STREAMED_FORMATS = ("json", "text", "diarized_json", "srt", "vtt")
_SUBTITLE_FORMATS = ("srt", "vtt")
# Some tools send one of OpenAI's model names, whatever the server has.
OPENAI_MODELS = ("gpt-", "whisper-1")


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


def hotwords(request: TranscriptionRequest) -> str:
    """The `hotwords` field and OpenAI's `keywords[]`, as one list."""
    words = [request.hotwords or "", *request.keywords]
    return ", ".join(word.strip() for word in words if word.strip())


def get_language(request: TranscriptionRequest) -> str | None:
    """`language`, or else the first of `languages[]`."""
    return request.language or next(filter(None, request.languages), None)


def get_cue_style(request: TranscriptionRequest, language: str | None) -> CueStyle:
    asked = {name: getattr(request, name) for name in StyleOptions.model_fields}
    return CueStyle(
        **{name: value for name, value in asked.items() if value is not None},
        names=frozenset(name.strip() for name in request.known_speaker_names),
        language=language,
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
    rule = "and known_speaker_references must pair up"
    _check("known_speaker_names", len(names) == len(references), rule)
    _check(
        "known_speaker_names", len(set(names)) == len(names), "must not repeat a name"
    )
    return dict(zip(names, map(_decode_data_url, references)))


def wants_paragraphs(request: TranscriptionRequest) -> bool:
    is_whole_text = request.response_format == "text" and not request.stream
    return is_whole_text and bool(request.speaker_labels)


def _shows_speakers(request: TranscriptionRequest) -> bool:
    return (
        request.response_format not in ("json", "text")
        or "word" in request.timestamp_granularities
        or wants_paragraphs(request)
    )


def get_options(
    request: TranscriptionRequest, default_sampling_params: dict[str, Any]
) -> TranscriptionOptions:
    refuse_unsupported(request)
    params = request.to_sampling_params(1, default_sampling_params)
    params.max_tokens = None
    if not request.stream:
        params.stream_interval = UNSTREAMED_TOKENS
    has_words = "word" in request.timestamp_granularities
    has_cues = request.response_format in _SUBTITLE_FORMATS
    known_speakers = _known_speakers(request)
    options = request.model_dump(include=set(PlainOptions.model_fields))
    options |= {
        "hotwords": hotwords(request),
        "language": get_language(request),
        "logprobs": bool(request.include),
    }
    return TranscriptionOptions(
        **options,
        sampling_params=params,
        known_speakers=known_speakers,
        link_speakers=_shows_speakers(request) or bool(known_speakers),
        time_words=has_words or (has_cues and request.max_line_width != 0),
    )


def get_metadata_fields(request: TranscriptionRequest) -> dict[str, Any]:
    """`metadata`, and `metadata[KEY]`, which is how OpenAI's clients send a pair."""
    return {
        name: value
        for name, value in (request.model_extra or {}).items()
        if name.partition("[")[0] == "metadata" and value is not None
    }


def get_added_fields(request: TranscriptionRequest) -> list[str]:
    """The fields that the request sets, and that vLLM's own handler would ignore."""
    return [
        name
        for name, field in SegmentRequestFields.model_fields.items()
        if getattr(request, name) != field.default
    ] + ["metadata"] * bool(get_metadata_fields(request))


def is_plain(request: TranscriptionRequest, source: SegmentSource) -> bool:
    """Whether vLLM's own handler can do all that the request asks."""
    return (
        request.response_format in source.stock_formats
        and "word" not in request.timestamp_granularities
        and (source.stock_takes_hotwords or not request.hotwords)
        and not get_added_fields(request)
    )


def warn_of_unused_fields(request: TranscriptionRequest) -> list[AudioWarning]:
    """Name the fields that are unknown, or that this format has no place for."""
    extras = request.model_extra or {}
    unused = [
        name[:MAX_NAME_CHARACTERS]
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
        names = set(StyleOptions.model_fields)
        names -= {"speaker_labels"} if is_whole_text else set()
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
    elif get_metadata_fields(request):
        message += " Only a job keeps metadata: add background=true."
    return [AudioWarning("unused_fields", message)] if unused else []
