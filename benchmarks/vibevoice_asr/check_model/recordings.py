# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds the recordings to check with, and their reference transcripts."""

import io
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import huggingface_hub
import numpy as np
import pyarrow.parquet
import soundfile
from pydantic import TypeAdapter, ValidationError

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_stream import AudioReader, measure_audio

from ..harness.audio import RATE
from .error_rates import Turn

DEMO = Path(__file__).resolve().parents[3] / "demo"
_SUFFIXES = {".flac", ".m4a", ".mkv", ".mp3", ".mp4", ".ogg", ".opus", ".wav", ".webm"}
# Eight minutes of LibriSpeech, by Vassil Panayotov and others (CC BY 4.0).
_LIBRISPEECH = "hf-internal-testing/librispeech_asr_dummy"
_LIBRISPEECH_FILE = "clean/validation-00000-of-00001.parquet"


@dataclass(frozen=True)
class Recording:
    path: Path
    seconds: float
    reference: list[Turn] | None = field(compare=False)

    def read(self, seconds: float) -> np.ndarray:
        """The first seconds, in mono at the model's rate."""
        blocks, missing = [], int(seconds * RATE)
        with closing(AudioReader(self.path, RATE, lambda _: None).blocks()) as reader:
            for block in reader:
                blocks.append(block[0, :missing])
                if not (missing := missing - len(blocks[-1])):
                    break
        return np.concatenate(blocks)


def _load_reference(recording: Path) -> list[Turn] | None:
    """A JSON file holds the turns as a list, as `segments`, or under a file's name."""
    for path in (recording.with_suffix(".json"), recording.with_name("manifest.json")):
        if not path.is_file():
            continue
        try:
            content = json.loads(path.read_bytes())
            if isinstance(content, dict):
                content = content.get(recording.name, content.get("segments"))
            if content is None and path.stem != recording.stem:
                continue
            return TypeAdapter(list[Turn]).validate_python(content)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, ("segments", *first["loc"])))
            raise ValueError(f"{path}: {place}: {first['msg']}.") from None
        except ValueError as error:
            raise ValueError(f"{path} is not JSON: {error}.") from None
    return None


def _files(given: Path) -> list[Path]:
    if not given.is_dir():
        return [given]
    paths = sorted(given.rglob("[!.]*"))
    if not (files := [path for path in paths if path.suffix.lower() in _SUFFIXES]):
        raise ValueError(f"There is no recording in {given}.")
    return files


def load_recordings(given: Iterable[Path]) -> list[Recording]:
    """From files and folders. Anything unreadable is refused before a model loads."""
    recordings = []
    for path in dict.fromkeys(file for one in given for file in _files(one)):
        path.stat()
        try:
            seconds = measure_audio(path)
        except (ValueError, VLLMValidationError) as error:
            raise ValueError(f"{path}: {error}") from None
        recordings.append(Recording(path, seconds, _load_reference(path)))
    return recordings


def write_chapters(table: Path, folder: Path) -> Iterator[Path]:
    """Join LibriSpeech's utterances into a recording and a reference per chapter."""
    chapters = defaultdict(list)
    for row in pyarrow.parquet.read_table(table).sort_by("id").to_pylist():
        chapters[row["id"].rpartition("-")[0]].append(row)
    for name, rows in chapters.items():
        parts, turns, end = [], [], 0.0
        for row in rows:
            samples, rate = soundfile.read(io.BytesIO(row["audio"]["bytes"]))
            start, end = end, end + len(samples) / rate
            parts.append(samples)
            speaker, text = row["speaker_id"], row["text"]
            turns.append({"start": start, "end": end, "speaker": speaker, "text": text})
        path = folder / f"librispeech-{name}.flac"
        soundfile.write(path, np.concatenate(parts), rate)
        path.with_suffix(".json").write_text(json.dumps(turns, indent=1))
        yield path


def is_miniature(model: str) -> bool:
    return Path(model).resolve() == DEMO / "miniature"


def find_samples(model: str, folder: Path) -> list[Path]:
    """Speech that the model should understand. A download is unpacked in `folder`."""
    if is_miniature(model):
        return [DEMO / "sample.wav", *sorted(DEMO.glob("heldout/turns-[45]*.flac"))]
    try:
        table = huggingface_hub.hf_hub_download(
            _LIBRISPEECH, _LIBRISPEECH_FILE, repo_type="dataset"
        )
    except OSError as error:
        raise ValueError(
            f"{_LIBRISPEECH} cannot be downloaded ({type(error).__name__}). "
            "Give recordings of your own, with AUDIO= if you use make."
        ) from None
    return list(write_chapters(Path(table), folder))
