# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""WER, cpWER and tcpWER of one pass and of windows, on recordings of your own.

    python -m benchmarks.vibevoice_asr.accuracy a.wav b.mp3

Beside each recording lies its reference transcript, a.json: a list of segments
with `start`, `end`, `speaker` and `text`, or an object that has it as `segments`.
cpWER also counts words that went to the wrong speaker, and tcpWER words at the
wrong time. Flags that are not listed here go to the server.
"""

import argparse
import json
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import openai
import regex as re
from meeteval.io import SegLST
from meeteval.wer import combine_error_rates, cpwer, siso_word_error_rate, tcpwer

from .harness.server import serve

Segments = list[dict[str, Any]]

_TAG = re.compile(r"\[[^\]]*\]")
# Chinese and Japanese are scored by the character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = re.compile(rf"(?V1)[{_UNSPACED}]|[[\w']--[{_UNSPACED}]]+")


def _words(text: str) -> str:
    """In lower case, without punctuation or tags such as [Music]."""
    text = _TAG.sub(" ", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return " ".join(_WORD.findall(text))


def _rows(segments: Segments) -> list[dict[str, Any]]:
    rows = [
        {
            "session_id": "recording",
            "start_time": float(segment["start"]),
            "end_time": float(segment["end"]),
            "speaker": str(segment.get("speaker")),
            "words": words,
        }
        for segment in sorted(segments, key=lambda segment: segment["start"])
        if (words := _words(segment["text"]))
    ]
    nothing = {"start_time": 0, "end_time": 0, "speaker": "", "words": ""}
    return rows or [{"session_id": "recording", **nothing}]


def error_rates(
    pairs: list[tuple[Segments, Segments]], collar: float = 5
) -> tuple[float, ...]:
    """WER, cpWER and tcpWER over pairs of a reference and a transcript."""
    rates = []
    for pair in pairs:
        rows = [_rows(segments) for segments in pair]
        texts = [" ".join(row["words"] for row in side) for side in rows]
        reference, heard = map(SegLST, rows)
        rates.append(
            (
                siso_word_error_rate(*texts),
                cpwer(reference, heard)["recording"],
                tcpwer(reference, heard, collar=collar)["recording"],
            )
        )
    return tuple(combine_error_rates(*column).error_rate for column in zip(*rates))


def _reference(recording: Path) -> Segments:
    content = json.loads(recording.with_suffix(".json").read_bytes())
    return list(content["segments"] if isinstance(content, dict) else content)


def _windows_so_far(client: openai.OpenAI) -> float:
    url = str(client.base_url.join("../metrics"))
    lines = client.get(url, cast_to=str).splitlines()
    name = "vllm:transcription_windows_total{"
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


def _row(
    client: openai.OpenAI,
    name: str,
    references: dict[Path, Segments],
    fields: dict[str, float],
    collar: float,
) -> str:
    model = client.models.list().data[0].id
    pairs, incomplete = [], 0
    windows, start = _windows_so_far(client), time.perf_counter()
    for path, reference in references.items():
        answer = client.audio.transcriptions.with_raw_response.create(
            model=model, file=path, response_format="diarized_json", extra_body=fields
        ).http_response.json()
        pairs.append((reference, answer["segments"]))
        incomplete += answer["finish_reason"] != "stop"
    seconds = time.perf_counter() - start
    windows = _windows_so_far(client) - windows
    if not fields and windows > len(references):
        name += ", where it fits"
    rates = " | ".join(f"{rate:.2%}" for rate in error_rates(pairs, collar))
    return f"| {name} | {windows:.0f} | {rates} | {incomplete} | {seconds:.1f} s |"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--model", default="microsoft/VibeVoice-ASR")
    parser.add_argument("--url", help="a running server, in place of --model")
    parser.add_argument("--window-seconds", type=float, default=300)
    parser.add_argument("--collar", type=float, default=5, help="of tcpWER, in seconds")
    args, flags = parser.parse_known_args(argv)
    try:
        references = {path: _reference(path) for path in args.recordings}
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read a reference transcript: {error!r}")

    with ExitStack() as exit_stack:
        url = args.url or exit_stack.enter_context(serve(args.model, *flags)).url
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", timeout=None)
        print("| Mode | Windows | WER | cpWER | tcpWER | Incomplete | Time |")
        print("|---|---|---|---|---|---|---|")
        seconds = args.window_seconds
        for name, fields in (
            ("One pass", {}),
            (f"Windows of {seconds:g} s", {"window_seconds": seconds}),
        ):
            print(_row(client, name, references, fields, args.collar), flush=True)


if __name__ == "__main__":
    main()
