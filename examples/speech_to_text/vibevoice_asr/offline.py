# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribe recordings of any length with `LLM`, by the server's own steps.

python examples/speech_to_text/vibevoice_asr/offline.py meeting.mp3
"""

import argparse
import sys
from pathlib import Path

from vllm import LLM, EngineArgs
from vllm.entrypoints.speech_to_text.segments.offline import OfflineTranscriber
from vllm.exceptions import VLLMValidationError
from vllm.model_executor.models.interfaces_segments import Segment
from vllm.utils.argparse_utils import FlexibleArgumentParser


def transcribe(llm: LLM, path: Path, hotwords: str | None = None) -> list[Segment]:
    result = OfflineTranscriber(llm).transcribe(path, hotwords=hotwords or "")
    for warning in result.warnings:
        where = "" if warning.start is None else f" at {warning.start:.1f} s"
        print(f"{path}{where}: {warning.message}", file=sys.stderr)
    return result.segments


def main(args: argparse.Namespace) -> int:
    llm = LLM.from_engine_args(EngineArgs.from_cli_args(args))
    failed = False
    for path in args.files:
        print(path)
        try:
            segments = transcribe(llm, path, args.hotwords)
        except (OSError, ValueError, VLLMValidationError) as error:
            print(f"{path} was not transcribed: {error}", file=sys.stderr)
            failed = True
            continue
        for segment in segments:
            speaker = f"Speaker {segment.speaker}: " if segment.speaker else ""
            print(f"{segment.start:8.2f} {segment.end:8.2f}  {speaker}{segment.text}")
    return int(failed)


if __name__ == "__main__":
    parser = FlexibleArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--hotwords", help="names and terms that the audio holds")
    EngineArgs.add_cli_args(parser).set_defaults(model="microsoft/VibeVoice-ASR")
    sys.exit(main(parser.parse_args()))
