# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribe recordings from Python. For a shell, `vllm transcribe` does more.

python examples/speech_to_text/vibevoice_asr/offline.py meeting.mp3
"""

import argparse
import sys
from pathlib import Path

from vllm import LLM, EngineArgs
from vllm.entrypoints.speech_to_text.segments.offline import OfflineTranscriber
from vllm.utils.argparse_utils import FlexibleArgumentParser


def main(args: argparse.Namespace) -> int:
    transcriber = OfflineTranscriber(
        LLM.from_engine_args(EngineArgs.from_cli_args(args))
    )
    failed = False
    for done in transcriber.transcribe_many(args.files, hotwords=args.hotwords or ""):
        if done.result is None:
            print(f"{done.audio} was not transcribed: {done.error}", file=sys.stderr)
            failed = True
            continue
        for warning in done.result.warnings:
            print(f"{done.audio}: {warning}", file=sys.stderr)
        print(done.audio)
        for s in done.result.segments:
            speaker = f"Speaker {s.speaker}: " if s.speaker else ""
            print(f"{s.start:8.2f} {s.end:8.2f}  {speaker}{s.text}")
    return int(failed)


if __name__ == "__main__":
    parser = FlexibleArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--hotwords", help="names and terms that the audio holds")
    EngineArgs.add_cli_args(parser).set_defaults(model="microsoft/VibeVoice-ASR")
    sys.exit(main(parser.parse_args()))
