# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Print live captions with speakers, for a recording or the microphone.

It needs `openai[realtime]` and `pybase64`, with `av` for a recording or
`sounddevice` for the microphone. A recording is sent at its own pace. Ctrl-C ends
either.

vllm serve microsoft/VibeVoice-ASR-Streaming-7B
python examples/speech_to_text/vibevoice_asr/live_client.py meeting.mp3
python examples/speech_to_text/vibevoice_asr/live_client.py --microphone
"""

import argparse
import itertools
import os
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai
import pybase64
from websockets.exceptions import WebSocketException

RATE = 24000
PACKET_SAMPLES = RATE // 10


def play(path: str, speed: float) -> Iterator[bytes]:
    """PCM16 packets, each when its last sample would have been heard."""
    import av

    resampler = av.AudioResampler("s16", "mono", RATE, frame_size=PACKET_SAMPLES)
    with av.open(path) as container:
        if not container.streams.audio:
            raise ValueError(f"{path} has no sound.")
        due = time.monotonic()
        for frame in itertools.chain(container.decode(audio=0), [None]):
            for packet in resampler.resample(frame):
                due += packet.samples / RATE / speed
                time.sleep(max(due - time.monotonic(), 0))
                yield bytes(packet.planes[0])[: 2 * packet.samples]


def record() -> Iterator[bytes]:
    import sounddevice

    with sounddevice.RawInputStream(RATE, channels=1, dtype="int16") as microphone:
        while True:
            packet, has_overflowed = microphone.read(PACKET_SAMPLES)
            if has_overflowed:
                print("\nSome of the microphone's audio was lost.", file=sys.stderr)
            yield bytes(packet)


def send(connection: Any, packets: Iterator[bytes], stop: threading.Event) -> None:
    buffer = connection.input_audio_buffer
    try:
        for packet in packets:
            if stop.is_set():
                break
            buffer.append(audio=pybase64.b64encode(packet).decode())
    finally:
        # Events are answered in order, so `cleared` follows the last word.
        buffer.commit()
        buffer.clear()


def _clock(seconds: float) -> str:
    return time.strftime("%H:%M:%S", time.gmtime(seconds))


def print_captions(connection: Any, stop: threading.Event) -> bool:
    """A line for each turn. Returns whether all the audio was transcribed."""
    is_whole, is_line_open = True, False
    while True:
        try:
            event = connection.recv()
        except KeyboardInterrupt:
            if stop.is_set():
                raise
            stop.set()
            continue

        kind = event.type.rpartition(".")[2]
        if kind == "delta":
            text = event.delta
            if not is_line_open:
                text = f"[{_clock(event.start)}] Speaker {event.speaker}: {text}"
            print(text, end="", flush=True)
            is_line_open = True
        elif kind in ("completed", "failed", "error") and is_line_open:
            print(flush=True)
            is_line_open = False

        if kind == "failed":
            is_whole = False
            print(f"[{_clock(event.start or 0)}]", event.error.message, file=sys.stderr)
        elif kind == "error":
            print(event.error.message, file=sys.stderr)
            return False
        elif kind == "cleared":
            return is_whole


def caption(client: openai.OpenAI, args: argparse.Namespace) -> bool:
    packets = record() if args.microphone else play(args.path, args.speed)
    transcription = {"model": args.model, "keywords": args.hotwords.split(",")}
    session: Any = {
        "type": "transcription",
        "audio": {"input": {"transcription": transcription}},
    }
    # If the server slows us down, our pings wait behind our audio.
    options: Any = {"ping_timeout": None}
    stop = threading.Event()
    with (
        ThreadPoolExecutor(1) as executor,
        client.realtime.connect(websocket_connection_options=options) as connection,
    ):
        connection.session.update(session=session)
        sender = executor.submit(send, connection, packets, stop)
        try:
            is_whole = print_captions(connection, stop)
        finally:
            stop.set()
        if is_whole:
            sender.result()
        return is_whole


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("path", nargs="?", help="an audio or video file")
    source.add_argument("--microphone", action="store_true")
    parser.add_argument("--url", default="http://localhost:8000")
    parser.add_argument("--model", help="a LoRA adapter's name")
    parser.add_argument("--hotwords", default="", help="names and terms: A,B")
    parser.add_argument("--speed", type=float, default=1, help="of playing a file")
    args = parser.parse_args(argv)
    if not args.speed > 0:
        parser.error("--speed must be above 0")
    if args.path and not os.path.exists(args.path):
        parser.error(f"{args.path} does not exist")

    key = os.getenv("OPENAI_API_KEY", "none")
    client = openai.OpenAI(base_url=f"{args.url}/v1", api_key=key)
    try:
        return 0 if caption(client, args) else 1
    except (OSError, ValueError, WebSocketException) as error:
        print(f"\n{error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
