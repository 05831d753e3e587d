# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Write subtitles beside a recording, or beside each one in a folder.

vllm serve microsoft/VibeVoice-ASR
python examples/speech_to_text/vibevoice_asr/subtitle_client.py meetings/
"""

import argparse
import mimetypes
import os
import sys
from pathlib import Path

import openai
from tqdm import tqdm

from vllm.entrypoints.speech_to_text.segments.subtitles import to_srt, to_vtt
from vllm.model_executor.models.interfaces_segments import Segment
from vllm.multimodal.media.audio_stream import measure_audio

WRITERS = {"srt": to_srt, "vtt": to_vtt}
# Python's own table lacks these.
OTHER_MEDIA = {".flac", ".m4a", ".mkv", ".oga", ".ogg", ".opus", ".ts", ".wma"}


def recordings(path: Path) -> list[Path]:
    def is_media(file: Path) -> bool:
        kind = mimetypes.guess_type(file)[0] or ""
        return kind[:5] in ("audio", "video") or file.suffix.lower() in OTHER_MEDIA

    return sorted(filter(is_media, path.rglob("*.*"))) if path.is_dir() else [path]


def transcribe(
    client: openai.OpenAI, model: str, path: Path, hotwords: str, segments: list[Segment]
) -> str:
    """Add to `segments` as they close, and return the finish reason."""
    progress = tqdm(desc=path.name, total=round(measure_audio(path)), unit="s")
    with progress, path.open("rb") as file:
        for event in client.audio.transcriptions.create(
            model=model,
            file=file,
            prompt=hotwords,
            response_format="diarized_json",
            stream=True,
        ):
            if event.type == "transcript.text.segment":
                speaker = event.speaker or None
                segments.append(Segment(event.start, event.end, speaker, event.text))
                progress.update(max(0, int(event.end) - progress.n))
            elif event.type == "transcript.text.done":
                reason = event.to_dict()["finish_reason"]
                progress.update(progress.total - progress.n if reason == "stop" else 0)
                return str(reason)
    return "the stream broke off"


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
            outcome = transcribe(client, model, path, args.hotwords, segments)
        except Exception as error:  # Keep what came, and go on to the next file.
            outcome = str(error)
        if outcome != "stop":
            failures += 1
            target = Path(f"{name}.partial.{args.format}")
            print(f"{path} is not whole: {outcome}", file=sys.stderr)
        if segments or outcome == "stop":
            target.write_text(WRITERS[args.format](segments), encoding="utf-8")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
