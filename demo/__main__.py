# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribe one recording with `vllm transcribe`."""

import os
import sys
from pathlib import Path

from benchmarks.vibevoice_asr.harness.server import CPU_ENV
from demo.command import parse_arguments

HERE = Path(__file__).parent
MINIATURE = HERE / "miniature"
NOTICE = """\
  espeak-ng -v en-us -w my.wav 'four two nine' && make demo AUDIO=my.wav
For real speech:
  make demo MODEL=microsoft/VibeVoice-ASR AUDIO=meeting.mp3
"""


def main() -> None:
    args = parse_arguments(MINIATURE, NOTICE, "python -m demo", __doc__)
    # For one recording, compiling would take longer than it saves.
    command = ["transcribe", str(args.audio), "--model", args.model, "--enforce-eager"]
    print("$ vllm", *command, flush=True)
    vllm = Path(sys.executable).with_name("vllm")
    os.execve(
        vllm, [vllm, *command], {**CPU_ENV, "VLLM_NO_USAGE_STATS": "1", **os.environ}
    )


if __name__ == "__main__":
    main()
