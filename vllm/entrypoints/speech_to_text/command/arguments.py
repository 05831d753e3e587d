# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The command's flags, and the request that they stand for."""

import argparse
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import pybase64
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from ..segments.options import PlainOptions, StyleOptions, check_speaker_names, refusal

_T = TypeVar("_T")

DEFAULT_MODEL = "microsoft/VibeVoice-ASR"

# Each of these options is a flag, and a request field of the same name.
_OPTIONS = PlainOptions.model_fields | StyleOptions.model_fields
# These fields of vLLM's own request are flags too.
_SAMPLING = {
    "temperature": float,
    "top_p": float,
    "top_k": int,
    "min_p": float,
    "frequency_penalty": float,
    "presence_penalty": float,
    "repetition_penalty": float,
}
_SAMPLING_HELP = "A sampling setting, as in a request."


def _add_option(parser: argparse.ArgumentParser, name: str, field: FieldInfo) -> None:
    kind, *_ = get_args(field.annotation) or [field.annotation]
    how: dict[str, Any] = {"type": kind}
    if kind is bool:
        how = {"action": argparse.BooleanOptionalAction}
    help = field.description or ""
    if name == "prediction":
        how = {"type": Path, "metavar": "PATH"}
        help += " Give its file, or an earlier output folder."
    parser.add_argument(f"--{name.replace('_', '-')}", help=help, **how)


def _pair(text: str) -> tuple[str, str]:
    left, _, right = text.partition("=")
    if not (left and right):
        raise argparse.ArgumentTypeError(f"{text!r} needs text on both sides of a =")
    return left, right


def add_own_arguments(parser: argparse.ArgumentParser) -> None:
    pairs: dict[str, Any] = {
        "type": _pair,
        "nargs": "+",
        "action": "extend",
        "default": [],
    }
    add = parser.add_argument
    add(
        "inputs",
        nargs="*",
        type=Path,
        metavar="INPUT",
        help="Recordings, folders of them, and transcripts saved as JSON.",
    )
    add(
        "--files-from",
        metavar="LIST",
        help="A file with an input on each line, or - for standard input.",
    )
    add(
        "-o",
        "--output-dir",
        type=Path,
        help="Where to write. Without it, one file's transcript is printed.",
    )
    add(
        "--formats",
        nargs="+",
        choices=("txt", "docx", "csv", "srt", "vtt", "json"),
        default=["txt"],
        help="What to write for each input.",
    )
    add(
        "--overwrite",
        action="store_true",
        help="Transcribe again what is up to date. A file that was edited is kept "
        "under another name.",
    )
    add("--url", help="Use this server, such as http://localhost:8000/v1.")
    add("--api-key", help="The server's key. The default is $OPENAI_API_KEY.")
    add(
        "--max-inflight",
        type=int,
        help="How many recordings to transcribe at once. The default is enough to "
        "fill the engine, or 64 with --url.",
    )
    add(
        "--known-speakers",
        metavar="NAME=CLIP",
        help="A name, and a file with 2 to 10 s of that person's voice.",
        **pairs,
    )
    add(
        "--speakers-from",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="PATH",
        help="Saved transcripts, or folders of them, whose named people are to be "
        "recognised by their voices. Add the folder of their recordings if it has "
        "moved.",
    )
    add(
        "--rename",
        metavar="OLD=NEW",
        help="Give a speaker another name, as in 0=Ada for a single recording.",
        **pairs,
    )
    add(
        "--glossary",
        type=Path,
        metavar="FILE",
        help="A term to expect on each line, or a correction such as: "
        "cooper netties -> Kubernetes.",
    )
    add(
        "--redact",
        type=Path,
        metavar="FILE",
        help="Write copies with labels in the place of names. Each line is one "
        "person, such as: Ada Lovelace, Ada -> P1.",
    )
    for name, field in _OPTIONS.items():
        _add_option(parser, name, field)
    for name, kind in _SAMPLING.items():
        add(f"--{name.replace('_', '-')}", type=kind, help=_SAMPLING_HELP)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command's own flags, and those of the engine that also go to a server."""
    add_own_arguments(parser)
    parser.add_argument(
        "--model", help=f"The default is {DEFAULT_MODEL}, or the server's with --url."
    )
    parser.add_argument("--seed", type=int, default=0, help=_SAMPLING_HELP)


def get_style(args: argparse.Namespace) -> dict[str, Any]:
    return {
        name: value
        for name in (*StyleOptions.model_fields, "language")
        if (value := getattr(args, name)) is not None
    }


def get_request_fields(args: argparse.Namespace) -> dict[str, Any]:
    """The fields that the flags ask for, but for those of known speakers."""
    names = [*PlainOptions.model_fields, *_SAMPLING]
    request = {name: getattr(args, name) for name in names if name != "prediction"}
    request["seed"] = args.seed or None
    request["include"] = ["logprobs"] if request.pop("logprobs") else None
    return {name: value for name, value in request.items() if value is not None}


def check_request_fields(fields: Mapping[str, Any]) -> None:
    """Refuse what a server would refuse for every file."""
    try:
        PlainOptions.model_validate(fields)
    except ValidationError as error:
        raise refusal(error) from None
    check_speaker_names(fields.get("known_speaker_names", []))
    if sampling := {name: fields[name] for name in _SAMPLING if name in fields}:
        # Only this class knows their bounds, and it takes seconds to import.
        from vllm.sampling_params import SamplingParams

        SamplingParams(**sampling)


def read_known_speakers(args: argparse.Namespace) -> dict[str, bytes]:
    pairs = args.known_speakers
    clips = {name.strip(): Path(clip).expanduser().read_bytes() for name, clip in pairs}
    if len(clips) < len(pairs):
        raise ValueError("--known-speakers must not repeat a name.")
    return clips


def read_list_file(
    args: argparse.Namespace, name: str, load: Callable[[Path], _T]
) -> _T | None:
    """The file of `--glossary` or of `--redact`."""
    try:
        return None if (path := getattr(args, name)) is None else load(path)
    except ValueError as error:
        raise ValueError(f"--{name} {path}: {error}") from error


def get_speaker_fields(clips: Mapping[str, bytes]) -> dict[str, Any]:
    # The server finds a clip's format from its bytes.
    urls = [
        f"data:audio/*;base64,{pybase64.b64encode_as_string(clip)}"
        for clip in clips.values()
    ]
    fields = {"known_speaker_names": list(clips), "known_speaker_references": urls}
    return fields if clips else {}


def get_recorded_options(
    args: argparse.Namespace, clips: Mapping[str, bytes], names: list[str]
) -> dict[str, Any]:
    """The given flags that change a transcript. `names` are `--speakers-from`'s."""
    hashes = {name: hashlib.sha256(clip).hexdigest() for name, clip in clips.items()}
    options = get_request_fields(args)
    options |= {"model": args.model, "known_speakers": hashes, "speakers_from": names}
    # To give these as zero or as empty is to leave them out.
    for name in ("model", "known_speakers", "speakers_from", "start", "multichannel"):
        if not options.get(name):
            options.pop(name, None)
    return options
