# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A page on which to transcribe a recording, listen to it, and correct the text.

It needs `vllm[audio]` and `gradio`, but no GPU of its own.

vllm serve microsoft/VibeVoice-ASR
cd examples/speech_to_text/vibevoice_asr && python -m web
"""

import argparse
import os
import signal
from contextlib import suppress

from .client import Client
from .page import serve_page


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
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
    # Leave by an exception, so that the recordings are deleted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        serve_page(Client(args.url, key, args.model), args.host, args.port) as url,
    ):
        print(f"The page is at {url}. Ctrl-C stops it.", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
