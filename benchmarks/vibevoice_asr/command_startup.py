# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The CPU time that `vllm transcribe` needs without an engine, against `import torch`.

    python -m benchmarks.vibevoice_asr.command_startup

With `--url`, the time counts until a socket on loopback gets the command's first byte.
It is compared with `import torch` up to its last line, since neither has exited then.
"""

import argparse
import json
import resource
import socket
import subprocess
import sys
import tempfile
import wave
from collections import defaultdict
from pathlib import Path
from statistics import median

import psutil

_COMMAND = [str(Path(sys.executable).with_name("vllm")), "transcribe"]
_FORMATS = ("txt", "srt", "json", "docx")
_PEER, _PEER_RUNNING = "`import torch`", "`import torch`, before it exits"
_URL = "`--url`, until the first byte"


def write_inputs(folder: Path) -> None:
    """A transcript of a minute, and a recording of a second."""
    text = "Shall we begin with the figures for March?"
    segments = [
        {"start": 4 * n, "end": 4 * n + 4, "speaker": str(n % 2), "text": text}
        for n in range(15)
    ]
    (folder / "talk.json").write_text(
        json.dumps({"duration": 60, "segments": segments})
    )
    with wave.open(str(folder / "call.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(32_000))


def run(command: list[str], folder: Path) -> tuple[float, str]:
    """The CPU-seconds of a whole process, and what it printed."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        command, cwd=folder, check=True, capture_output=True, text=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), done.stdout


def until_first_byte(folder: Path) -> float:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with psutil.Popen([*_COMMAND, "call.wav", "--url", url], cwd=folder) as process:
            try:
                with listener.accept()[0] as connection:
                    connection.recv(1)
                    return sum(process.cpu_times()[:4])
            finally:
                process.kill()


def measure(folder: Path) -> dict[str, float]:
    code = "import time, torch; print(time.process_time())"
    whole, running = run([sys.executable, "-c", code], folder)
    seconds = {_PEER: whole, "`--help`": run([*_COMMAND, "--help"], folder)[0]}
    for format in _FORMATS:
        output = tempfile.mkdtemp(dir=folder)
        command = [*_COMMAND, "talk.json", "-o", output, "--formats", format]
        seconds[f"A saved transcript to `{format}`"] = run(command, folder)[0]
    return seconds | {_PEER_RUNNING: float(running), _URL: until_first_byte(folder)}


def main(rounds: int) -> None:
    seconds = defaultdict[str, list[float]](list)
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for _ in range(rounds):
            for name, value in measure(Path(folder)).items():
                seconds[name].append(value)
    print(f"| Median of {rounds} | CPU-seconds | Against `import torch` |")
    print("| --- | --- | --- |")
    for name, values in seconds.items():
        peer = seconds[_PEER_RUNNING if name in (_URL, _PEER_RUNNING) else _PEER]
        print(
            f"| {name} | {median(values):.2f} | {median(values) / median(peer):.2f}x |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    main(parser.parse_args().rounds)
