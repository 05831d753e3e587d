# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Start the server, and a page on which to transcribe, listen and correct."""

import signal
from pathlib import Path

from benchmarks.vibevoice_asr.harness.server import Server
from demo.command import run
from examples.speech_to_text.vibevoice_asr.web.client import Client
from examples.speech_to_text.vibevoice_asr.web.page import serve_page

MINIATURE = Path(__file__).with_name("miniature")
NOTICE = """\
  espeak-ng -v en-us -w my.wav 'four two nine' && make demo-web AUDIO=my.wav
For live captions:
  make demo-web MODEL=demo/miniature-streaming
For real speech:
  make demo-web MODEL=microsoft/VibeVoice-ASR
"""
_NOTE = "This miniature model knows only 20 words, in three synthetic voices."


def show_page(server: Server, model: str, audio: Path) -> None:
    is_miniature = Path(model).resolve().parent == MINIATURE.resolve().parent
    note = _NOTE if is_miniature else ""
    with serve_page(Client(server.url, "none"), example=audio, note=note) as url:
        print(f"The page is at {url}. Ctrl-C stops it.", flush=True)
        signal.pause()


if __name__ == "__main__":
    run(show_page, MINIATURE, NOTICE, prog="python -m demo.web", description=__doc__)
