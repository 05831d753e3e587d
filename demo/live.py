# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Start the server, play one recording to it at its own pace, and print captions."""

import sys
from pathlib import Path

from benchmarks.vibevoice_asr.harness.server import Server
from demo.command import run
from examples.speech_to_text.vibevoice_asr import live_client

MINIATURE = Path(__file__).with_name("miniature-streaming")
NOTICE = """\
  espeak-ng -v en-us -w my.wav 'four two nine' && make demo-live AUDIO=my.wav
For real speech:
  make demo-live MODEL=microsoft/VibeVoice-ASR-Streaming-1.5B AUDIO=meeting.mp3
"""


def print_captions(server: Server, model: str, audio: Path) -> None:
    if status := live_client.main([str(audio.resolve()), "--url", server.url]):
        sys.exit(status)


if __name__ == "__main__":
    prog = "python -m demo.live"
    run(print_captions, MINIATURE, NOTICE, prog=prog, description=__doc__)
