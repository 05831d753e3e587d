# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Times `vllm transcribe` with Whisper beside faster-whisper's batched pipeline.

Both decode greedily, and neither's start-up counts.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jiwer
import numpy as np
import regex as re
import soundfile
from ctranslate2.converters import TransformersConverter
from faster_whisper import BatchedInferencePipeline, WhisperModel, decode_audio

from . import report
from .rounds import THREADS, Sample, take_turns

_RATE = 16_000
_PEER = "faster-whisper, float32"
_FLAGS = {
    "ours, float32, one speaker": ["--dtype=float32", "--max-speakers=1"],
    "ours, BF16, one speaker": ["--max-speakers=1"],
    "ours, BF16, with speakers": [],
}


class _Speech(NamedTuple):
    path: Path
    words: list[str]
    held_out: int
    """Our rules for Whisper were chosen without the words from this index on."""


def _words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower().replace("’", "'"))


def _join(shared: Path, path: Path) -> _Speech:
    """A podcast, and then eight people who read aloud."""
    readers = sorted(shared.glob("speech/*.flac"))
    files = [shared / "audio/podcast-352s.mp3", *readers[::2], *readers[1::2]]
    soundfile.write(path, np.concatenate([decode_audio(str(f)) for f in files]), _RATE)
    texts = []
    for file in files:
        labels = json.loads(file.with_suffix(".json").read_text(encoding="utf-8"))
        segments = labels["segments"] if isinstance(labels, dict) else labels
        texts.append(" ".join(segment["text"] for segment in segments))
    tuned = _words(" ".join(texts[: -len(readers[1::2])]))
    return _Speech(path, _words(" ".join(texts)), len(tuned))


def _error_rates(speech: _Speech, text: str) -> Sample:
    result = jiwer.process_words(" ".join(speech.words), " ".join(_words(text)))
    errors = sum(
        max(run.ref_end_idx - run.ref_start_idx, run.hyp_end_idx - run.hyp_start_idx)
        for run in result.alignments[0]
        if run.type != "equal" and run.ref_start_idx >= speech.held_out
    )
    held_out = errors / len(speech.words[speech.held_out :])
    return {"WER %": 100 * result.wer, "held-out WER %": 100 * held_out}


def _run_ours(
    speech: _Speech, model: str, flags: list[str], env: dict[str, str]
) -> Sample:
    """From the first line of progress until the transcript is on the disk."""
    with tempfile.TemporaryDirectory() as folder:
        vllm = Path(sys.executable).with_name("vllm")
        command = [str(vllm), "transcribe", str(speech.path), "-o", folder]
        command += ["--formats=json", f"--model={model}", *flags]
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=env
        ) as process:
            lines = [(time.time(), line) for line in process.stderr or ()]
        output = Path(folder, speech.path.stem + ".json")
        if not output.exists():
            raise RuntimeError("".join(line for _, line in lines))
        start = next(at for at, line in lines if " of audio" in line)
        text = json.loads(output.read_text(encoding="utf-8"))["text"]
        return {"seconds": output.stat().st_mtime - start, **_error_rates(speech, text)}


def _run_peer(speech: _Speech, folder: str, precision: str) -> Sample:
    model = WhisperModel(folder, "cpu", compute_type=precision, cpu_threads=THREADS)
    pipeline = BatchedInferencePipeline(model)
    start = time.perf_counter()
    segments, _ = pipeline.transcribe(str(speech.path), beam_size=1)
    text = " ".join(segment.text for segment in segments)
    return {"seconds": time.perf_counter() - start, **_error_rates(speech, text)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="openai/whisper-base")
    add("--repeats", type=int, default=1)
    add("--output", type=Path, default=Path("build/benchmarks/whisper"))
    args = parser.parse_args()
    if not (shared := os.getenv("VIBEVOICE_SHARED_FILES")):
        parser.error("VIBEVOICE_SHARED_FILES must name the folder of recordings.")

    with tempfile.TemporaryDirectory() as folder:
        speech = _join(Path(shared), Path(folder, "speech.flac"))
        converter = TransformersConverter(args.model, copy_files=["tokenizer.json"])
        peer = partial(_run_peer, speech, converter.convert(f"{folder}/peer"))
        contenders = {
            _PEER: partial(peer, "float32"),
            "faster-whisper, int8": partial(peer, "int8"),
        }
        voice_model = f"{shared}/voices/campplus.onnx"
        env = {"VLLM_TRANSCRIPTION_VOICE_MODEL": voice_model, **os.environ}
        for name, flags in _FLAGS.items():
            contenders[name] = partial(_run_ours, speech, args.model, flags, env)
        *_, results = take_turns(contenders, args.repeats)
        case = f"{soundfile.info(speech.path).duration:.0f} s"
    rows = [
        {"case": case, "contender": name, **own}
        | {"time / peer's": own["seconds"].over(results[_PEER]["seconds"])}
        for name, own in results.items()
    ]
    report.write(args.output, rows, ["seconds", "WER %"], model=args.model)


if __name__ == "__main__":
    main()
