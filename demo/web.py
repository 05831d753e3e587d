# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Start the server, and a page on which to transcribe, listen and correct."""

import argparse
import asyncio
import signal
import sys
from functools import partial
from pathlib import Path

from starlette.concurrency import iterate_in_threadpool

from benchmarks.vibevoice_asr.harness.server import Server
from demo.command import run
from examples.speech_to_text.vibevoice_asr.web import uploads
from examples.speech_to_text.vibevoice_asr.web.client import Client
from examples.speech_to_text.vibevoice_asr.web.errors import EXPECTED, explain
from examples.speech_to_text.vibevoice_asr.web.folder import Folder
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


def show_page(path: Path, server: Server, model: str, audio: Path) -> None:
    is_miniature = Path(model).resolve().parent == MINIATURE.resolve().parent
    note = _NOTE if is_miniature else ""
    folder = Folder(path)
    with (
        serve_page(Client(server.url, "none"), folder, note=note) as url,
        audio.open("rb") as file,
    ):
        body = iterate_in_threadpool(iter(partial(file.read, 2**20), b""))
        id = asyncio.run(uploads.receive(folder, audio.name, body))
        print(f"The page is at {url}#{id}\nCtrl-C stops it.", flush=True)
        signal.pause()


def main() -> None:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--folder", type=Path, default="transcripts")
    show = partial(show_page, parser.parse_known_args()[0].folder)
    try:
        run(
            show,
            MINIATURE,
            NOTICE,
            prog="python -m demo.web",
            description=__doc__,
            parents=[parser],
        )
    except EXPECTED as error:
        sys.exit(explain(error))


if __name__ == "__main__":
    main()
