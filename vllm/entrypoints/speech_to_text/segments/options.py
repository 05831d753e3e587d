# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a transcription request may ask of a segment-writing model."""

from vllm.exceptions import VLLMValidationError

from ..transcription.protocol import TranscriptionRequest

_STREAMED_FORMATS = ("json", "text", "diarized_json")


def _extra_list(request: TranscriptionRequest, name: str) -> list[str]:
    """A field that vLLM does not declare, as a form or as a batch line spells it."""
    extras = request.model_extra or {}
    value = extras.get(f"{name}[]") or extras.get(name) or []
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in values):
        raise VLLMValidationError(f"{name} must be text.", parameter=name)
    return values


def refuse_unsupported(request: TranscriptionRequest) -> None:
    """Refuse by name what would otherwise be ignored in silence."""
    granularities = [
        *request.timestamp_granularities,
        *_extra_list(request, "timestamp_granularities"),
    ]
    refusals: list[tuple[str, object, str]] = [
        (
            "timestamp_granularities",
            "word" in granularities,
            "times segments only, and has no word timestamps",
        ),
        *(
            (name, _extra_list(request, name), "cannot be given known speakers")
            for name in ("known_speaker_names", "known_speaker_references")
        ),
        ("include", _extra_list(request, "include"), "gives no logprobs here"),
        ("to_language", request.to_language, "does not do translation"),
        ("use_beam_search", request.use_beam_search, "does not use beam search"),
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
    words = [request.hotwords or "", *_extra_list(request, "keywords")]
    return ", ".join(word.strip() for word in words if word.strip())
