# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Write subtitles beside a recording, or beside each one in a folder.

It needs only the `openai` package. Where vLLM is installed, use `vllm transcribe`.

vllm serve microsoft/VibeVoice-ASR
python examples/speech_to_text/vibevoice_asr/subtitle_client.py meetings/
"""

import argparse
import html
import mimetypes
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import openai


class Segment(NamedTuple):
    start: float
    end: float
    speaker: str | None
    text: str


def _clock(seconds: float, point: str = ".") -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    clock = f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}"
    return f"{clock}{point}{milliseconds:03}"


def _write_segments(segments: Sequence[Segment], is_vtt: bool) -> str:
    """A cue for each segment, for a stream that broke off before its subtitles."""
    cues = ["WEBVTT\n"] if is_vtt else []
    for number, segment in enumerate(segments, 1):
        label = f"Speaker {segment.speaker}: " if segment.speaker else ""
        text = " ".join(f"{label}{segment.text}".split())
        text = html.escape(text, quote=False) if is_vtt else text.translate(_NO_MARKUP)
        start, end = (
            _clock(t, "." if is_vtt else ",") for t in (segment.start, segment.end)
        )
        cues.append(f"{number}\n{start} --> {end}\n{text}\n")
    return "\n".join(cues)


# SubRip has no escapes. An invisible word joiner keeps these from being acted on.
_NO_MARKUP = {ord(char): f"{char}\N{WORD JOINER}" for char in "<{"}
WRITERS = {
    "srt": partial(_write_segments, is_vtt=False),
    "vtt": partial(_write_segments, is_vtt=True),
}
# Python's own table lacks these.
OTHER_MEDIA = {".flac", ".m4a", ".mkv", ".oga", ".ogg", ".opus", ".ts", ".wma"}


def recordings(path: Path) -> list[Path]:
    def is_media(file: Path) -> bool:
        kind = mimetypes.guess_type(file)[0] or ""
        return kind[:5] in ("audio", "video") or file.suffix.lower() in OTHER_MEDIA

    return sorted(filter(is_media, path.rglob("*.*"))) if path.is_dir() else [path]


def _stream(
    client: openai.OpenAI, path: Path, segments: list[Segment], **fields: Any
) -> dict[str, Any]:
    """Add to `segments` as they close, and return the stream's last event."""
    with path.open("rb") as file:
        create = client.audio.transcriptions.create
        for event in create(file=file, stream=True, **fields):
            if event.type == "transcript.text.segment":
                speaker = event.speaker or None
                segments.append(Segment(event.start, event.end, speaker, event.text))
                print(
                    f"{path.name} {_clock(event.end)[:-4]}", end="\r", file=sys.stderr
                )
            elif event.type == "transcript.text.done":
                print(file=sys.stderr)
                return dict(event.to_dict())
    return {"finish_reason": "the stream broke off"}


def transcribe(
    client: openai.OpenAI,
    model: str,
    path: Path,
    hotwords: str,
    segments: list[Segment],
) -> str:
    """Add to `segments` as they close, and return the finish reason."""
    fields = {"model": model, "prompt": hotwords, "response_format": "diarized_json"}
    return str(_stream(client, path, segments, **fields)["finish_reason"])


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a recording, or a folder of them")
    parser.add_argument("--url", default="http://localhost:8000")
    parser.add_argument("--format", choices=WRITERS, default="srt")
    parser.add_argument("--hotwords", default="", help="names and terms")
    parser.add_argument("--overwrite", action="store_true", help="replace subtitles")
    args = parser.parse_args(argv)

    key = os.getenv("OPENAI_API_KEY", "none")
    client = openai.OpenAI(base_url=f"{args.url}/v1", api_key=key, timeout=3600)
    model = client.models.list().data[0].id
    fields = {"model": model, "prompt": args.hotwords, "response_format": args.format}
    paths = recordings(args.path)
    stems = [path.with_suffix("") for path in paths]
    failures = 0
    for path, stem in zip(paths, stems):
        # a.wav gives a.srt, unless there is an a.mp3 as well.
        name = stem if stems.count(stem) == 1 else path
        target = Path(f"{name}.{args.format}")
        if target.exists() and not args.overwrite:
            print(f"{target} exists. Skipping it.", file=sys.stderr)
            continue
        segments: list[Segment] = []
        try:
            done = _stream(client, path, segments, **fields)
        except Exception as error:  # Keep what came, and go on to the next file.
            done = {"finish_reason": str(error)}
        for warning in done.get("warnings", []):
            where = f" at {_clock(warning['start'])}" if "start" in warning else ""
            print(f"{path}{where}: {warning['message']}", file=sys.stderr)
        if (outcome := done["finish_reason"]) != "stop":
            failures += 1
            target = Path(f"{name}.partial.{args.format}")
            print(f"{path} is not whole: {outcome}", file=sys.stderr)
        if segments or outcome == "stop":
            text = done.get("subtitles") or WRITERS[args.format](segments)
            target.write_text(text, encoding="utf-8")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
