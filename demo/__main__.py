# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Start the server, transcribe one recording, and stop."""

import argparse
import signal
import sys
from pathlib import Path
from typing import cast

import openai

from benchmarks.vibevoice_asr.harness.server import Server, serve

HERE = Path(__file__).parent
MINIATURE = HERE / "miniature"
NOTICE = """\
This is the miniature checkpoint. It knows only 20 words in three synthetic voices,
and says nothing about the real model's accuracy. To make a clip that it knows:
  espeak-ng -v en-us -w my.wav 'four two nine' && make demo AUDIO=my.wav
For real speech:
  make demo MODEL=microsoft/VibeVoice-ASR AUDIO=meeting.mp3
"""


def print_transcript(server: Server, model: str, audio: Path) -> None:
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
    parser = argparse.ArgumentParser(prog="python -m demo", description=__doc__)
    parser.add_argument("--audio", type=Path, default=HERE / "sample.wav")
    parser.add_argument("--model", default=str(MINIATURE))
    args = parser.parse_args()
    if not args.audio.is_file():
        parser.error(f"{args.audio} is not a file")

    # Leave by an exception, so that the server is stopped.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    if Path(args.model).resolve() == MINIATURE.resolve():
        print(NOTICE)
    print("Starting vllm serve. This takes half a minute or more.", flush=True)
    try:
        # For one recording, compiling would take longer than it saves.
        with serve(args.model, "--enforce-eager") as server:
            print(f"\n{args.audio.name}")
            print_transcript(server, args.model, args.audio)
    except (RuntimeError, openai.APIError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
