# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A page on which to transcribe a folder's recordings, listen, and correct the text.

It needs `vllm[audio]`, but no GPU of its own.

vllm serve microsoft/VibeVoice-ASR
cd examples/speech_to_text/vibevoice_asr && python -m web ~/interviews
"""

import argparse
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from .client import Client
from .errors import PageError, explain
from .folder import Folder
from .page import serve_page


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "folder",
        type=Path,
        nargs="?",
        default="~/Transcripts",
        help="where the page reads and saves its work, by default %(default)s",
    )
    parser.add_argument(
        "--recordings", type=Path, help="a further folder, which is only read"
    )
    parser.add_argument("--url", default="http://localhost:8000", help="of the server")
    parser.add_argument("--api-key", help="of the server, or set OPENAI_API_KEY")
    parser.add_argument("--model", help="a LoRA adapter's name")
    parser.add_argument("--host", default="127.0.0.1", help="where the page listens")
    parser.add_argument("--port", type=int, help="by default, a free one from 7860")
    args = parser.parse_args()
    if not args.url.startswith(("http://", "https://")):
        parser.error("--url must begin with http:// or https://")

    key = args.api_key or os.getenv("OPENAI_API_KEY") or "none"
    client = Client(args.url, key, args.model)
    # Leave by an exception, so that the player's copies of the sound are deleted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        folder = Folder(args.folder, args.recordings)
        with (
            suppress(KeyboardInterrupt),
            serve_page(client, folder, args.host, args.port) as url,
        ):
            print(f"Your work is saved in {folder.path}.")
            print(f"The page is at {url}\nCtrl-C stops it.", flush=True)
            signal.pause()
    except (PageError, OSError) as error:
        sys.exit(explain(error))


if __name__ == "__main__":
    main()
