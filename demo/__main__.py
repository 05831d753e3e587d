# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribe one recording with `vllm transcribe`."""

import os
import sys
from pathlib import Path
from typing import cast

from benchmarks.vibevoice_asr.harness.server import CPU_ENV, Server
from demo.command import _parse_arguments

HERE = Path(__file__).parent
MINIATURE = HERE / "miniature"
NOTICE = """\
  espeak-ng -v en-us -w my.wav 'four two nine' && make demo AUDIO=my.wav
For real speech:
  make demo MODEL=microsoft/VibeVoice-ASR AUDIO=meeting.mp3
"""


def print_transcript(server: Server, model: str, audio: Path) -> None:
    """Print a running server's transcript as it comes."""
    with audio.open("rb") as file:
        for event in server.client.audio.transcriptions.create(
            model=model, file=file, response_format="diarized_json", stream=True
        ):
            if event.type == "transcript.text.segment":
                who = f"Speaker {event.speaker}: " if event.speaker else ""
                when = f"{event.start:7.2f} -{event.end:7.2f} s"
                print(f"{when}  {who}{event.text}", flush=True)
            elif event.type == "transcript.text.done":
                for warning in cast(list[dict[str, str]], event.to_dict()["warnings"]):
                    print(f"Warning: {warning['message']}", file=sys.stderr)
                if (reason := event.to_dict()["finish_reason"]) != "stop":
                    sys.exit(f"The transcript is not whole ({reason}).")
                if not event.text:
                    print("No speech.")


def main() -> None:
    args = _parse_arguments(MINIATURE, NOTICE, "python -m demo", __doc__)
    # For one recording, compiling would take longer than it saves.
    command = ["transcribe", str(args.audio), "--model", args.model, "--enforce-eager"]
    print("$ vllm", *command, flush=True)
    vllm = Path(sys.executable).with_name("vllm")
    os.execve(
        vllm, [vllm, *command], {**CPU_ENV, "VLLM_NO_USAGE_STATS": "1", **os.environ}
    )


if __name__ == "__main__":
    main()
