# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Carries names over: cuts a clip of each person whom saved transcripts name.

The clips are those of known speakers. They are made for one run, and never stored.
"""

import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vllm.exceptions import VLLMValidationError
from vllm.logger import init_logger
from vllm.utils.import_utils import LazyLoader

from .formats.recording_file import RecordingFile
from .saved import SavedTranscript
from .transcript.segment import Segment

if TYPE_CHECKING:
    from vllm.multimodal.media import audio as audio_io
    from vllm.multimodal.media import audio_stream
else:
    # These take seconds to import, and most runs of the command read no audio here.
    audio_io = LazyLoader("audio_io", globals(), "vllm.multimodal.media.audio")
    audio_stream = LazyLoader(
        "audio_stream", globals(), "vllm.multimodal.media.audio_stream"
    )

logger = init_logger(__name__)

KEPT = ".kept-"
"""Marks the copy of a transcript that a newer one has replaced."""

_RATE = 16_000
_SHORTEST_S, _LONGEST_S = 2, 10
# A segment's times are not exact, so this much of another speaker's side is left out.
_MARGIN_S = 0.25
# More is read than a clip holds, because some of it will be pauses.
_READ_S = 20
_PIECE_S = 1.0
# A piece is a pause if it is 20 dB below the person's louder speech.
_PAUSE_LEVEL = 0.1
# A file's packets give its length only to within a codec's padding.
_DURATION_TOLERANCE_S = 1.0


class _Stretch(NamedTuple):
    start: float
    end: float
    channel: int


def is_transcript(path: Path) -> bool:
    """Whether a JSON file is a saved transcript, even one that an edit has broken."""
    data = path.read_bytes().replace(b"\0", b"")
    return b'"segments"' in data and b'"finish_reason"' in data


def has_duration_of(transcript: SavedTranscript, path: Path) -> bool:
    """All there is to go by if a transcript does not name its recording."""
    with suppress(ValueError, VLLMValidationError):
        duration = audio_stream.measure_audio(path)
        return abs(duration - transcript.duration) <= _DURATION_TOLERANCE_S
    return False


def get_names(transcript: SavedTranscript) -> list[str]:
    """The speakers who have a name, and not a number."""
    known = transcript.known_speaker_names
    return [s for s in transcript.speakers if not s.isdecimal() or s in known]


def _alone(segments: Sequence[Segment], name: str) -> Iterator[_Stretch]:
    """The stretches in which this person speaks, and nobody else on that channel."""
    others = sorted((s for s in segments if s.speaker != name), key=lambda s: s.start)
    starts = np.array([other.start for other in others]) - _MARGIN_S
    ends = np.array([other.end for other in others]) + _MARGIN_S
    for own in (s for s in segments if s.speaker == name):
        start, channel = own.start, own.channel or 0
        for index in np.flatnonzero((starts < own.end) & (own.start < ends)):
            if others[index].channel == own.channel:
                yield _Stretch(start, starts[index], channel)
                start = max(start, ends[index])
        yield _Stretch(start, own.end, channel)


def _choose_pieces(segments: Sequence[Segment], name: str) -> list[_Stretch]:
    """The middles of the longest stretches, which are the surest to be this person."""
    pieces = []
    for start, end, channel in _alone(segments, name):
        if (count := round((end - start) / _PIECE_S)) > 0:
            cuts = np.linspace(start, end, count + 1).tolist()
            for index in range(count):
                piece = _Stretch(cuts[index], cuts[index + 1], channel)
                pieces.append((min(index, count - 1 - index), count, piece))
    # Deeper than two pieces into a stretch is no surer, so all long ones take part.
    pieces.sort(key=lambda p: (-min(p[0], 2), p[0], -p[1]))
    return sorted(piece for *_, piece in pieces[: round(_READ_S / _PIECE_S)])


def _read(
    path: Path, transcript: SavedTranscript, pieces: Sequence[_Stretch]
) -> dict[_Stretch, np.ndarray]:
    """Decode up to the last piece, and keep nothing but the pieces in memory."""
    reader = audio_stream.AudioReader(
        path,
        _RATE,
        lambda seconds: None,
        track=transcript.recording.audio_track if transcript.recording else None,
        multichannel=any(s.channel is not None for s in transcript.segments),
    )
    parts = defaultdict[_Stretch, list[np.ndarray]](list)
    position, last = 0, max(piece.end for piece in pieces) * _RATE
    with closing(reader.blocks()) as blocks:
        for block in blocks:
            for piece in pieces:
                first, stop = (round(t * _RATE) - position for t in piece[:2])
                if first < block.shape[1] and stop > 0 and piece.channel < len(block):
                    parts[piece].append(
                        block[piece.channel, max(first, 0) : stop].copy()
                    )
            if (position := position + block.shape[1]) >= last:
                break
    return {piece: np.nan_to_num(np.concatenate(p)) for piece, p in parts.items()}


def _without_pauses(pieces: list[np.ndarray]) -> list[np.ndarray]:
    levels = [float(piece.std()) for piece in pieces]
    floor = max(_PAUSE_LEVEL * float(np.quantile(levels or [0], 0.75)), 1e-4)
    return [piece for piece, level in zip(pieces, levels) if level > floor]


def _seconds(pieces: Iterable[np.ndarray]) -> float:
    return sum(map(len, pieces)) / _RATE


def _encode(pieces: list[np.ndarray]) -> bytes:
    file = io.BytesIO()
    samples = np.concatenate(pieces)[: _LONGEST_S * _RATE]
    audio_io.soundfile.write(file, samples.clip(-1, 1), _RATE, format="FLAC")
    return file.getvalue()


def _hear_alone(
    transcript: SavedTranscript, recording: Path, speakers: Iterable[str]
) -> dict[str, list[np.ndarray]]:
    chosen = {name: _choose_pieces(transcript.segments, name) for name in speakers}
    pieces = [piece for own in chosen.values() for piece in own]
    audio = _read(recording, transcript, pieces) if pieces else {}
    return {
        name: _without_pauses([audio[piece] for piece in own if piece in audio])
        for name, own in chosen.items()
    }


def cut_clips(sources: Iterable[tuple[Path, Path, Iterable[str]]]) -> dict[str, bytes]:
    """A clip of each speaker who says enough, for a caller who has the recordings.

    A source is a transcript, its recording, and the speakers to take from it.
    """
    heard = defaultdict[str, list[np.ndarray]](list)
    for path, recording, speakers in sources:
        if short := [s for s in speakers if _seconds(heard[s]) < _LONGEST_S]:
            transcript = SavedTranscript.load(path)
            for speaker, pieces in _hear_alone(transcript, recording, short).items():
                heard[speaker] += pieces
    return {s: _encode(own) for s, own in heard.items() if _seconds(own) >= _SHORTEST_S}


def _list_files(given: Path) -> Iterator[Path]:
    if not given.is_dir():
        given.stat()
        yield given
    for parent, folders, names in os.walk(given):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names))
        yield from (p for p in paths if not p.name.startswith(".") and p.is_file())


class NamedSpeakers:
    """The people who have names in some saved transcripts."""

    def __init__(
        self,
        given: Path | str | Iterable[Path | str],
        recordings: Iterable[Path] = (),
        tell: Callable[[str], None] = logger.warning,
    ) -> None:
        """Read the transcripts, but no recording yet.

        Args:
            given: Saved transcripts, or folders of them. A recording that is not
                where its transcript says is looked for among these too.
            recordings: Further files, which count only if their content is right.
            tell: Is told of each recording or person that cannot be used.

        """
        places = [given] if isinstance(given, Path | str) else list(given)
        roots = [Path(place).expanduser() for place in places]
        files = [file for place in roots for file in _list_files(place)]
        self._given, self._recordings, self._tell = files, recordings, tell
        # An archive's transcripts are not held in memory, but read again if needed.
        self._transcripts: dict[Path, tuple[list[str], RecordingFile | None]] = {}
        for path in (file for file in files if file.suffix.lower() == ".json"):
            if path in roots or (KEPT not in path.name and is_transcript(path)):
                transcript = self._load(path)
                if names := get_names(transcript):
                    self._transcripts[path] = names, transcript.recording
        self.names = sorted({n for ns, _ in self._transcripts.values() for n in ns})
        if not self.names:
            raise ValueError(
                f"No saved transcript in {', '.join(map(str, roots))} gives a speaker "
                "a name. Save one as JSON, and rename its speakers."
            )

    @staticmethod
    def _load(path: Path) -> SavedTranscript:
        try:
            return SavedTranscript.load(path)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error

    @cached_property
    def _by_size(self) -> dict[int, list[Path]]:
        files = defaultdict[int, list[Path]](list)
        for path in filter(Path.is_file, (*self._given, *self._recordings)):
            files[path.stat().st_size].append(path)
        return files

    def _find_by_content(self, path: Path, said: RecordingFile, read: bool) -> Path:
        places = [said.path, path.with_name(said.path.name)]
        for file in [*filter(Path.is_file, places), *self._by_size[said.size]]:
            if file.stat().st_size == said.size and (
                not read or RecordingFile.of(file).sha256 == said.sha256
            ):
                return file
        if said.path.is_file():
            raise ValueError(
                f"{said.path} is a different recording from the one it was made from."
            )
        raise ValueError(f"Its recording {said.path} is missing.")

    def _find_by_name(self, path: Path, transcript: SavedTranscript) -> Path:
        """For a transcript that does not say which recording it came from."""
        for files in (sorted(path.parent.iterdir()), self._given):
            named = (f for f in files if path.stem in (f.stem, f.name) and f.is_file())
            found = [file for file in named if has_duration_of(transcript, file)]
            if len({file.parent for file in found}) > 1:
                raise ValueError(f"Its recording may be {found[0]} or {found[-1]}.")
            if found:
                return found[0]
        raise ValueError(
            f"Its recording is missing: no file is named {path.stem} and lasts "
            f"{transcript.duration:.0f} s."
        )

    def _hear(self, path: Path, names: list[str]) -> dict[str, list[np.ndarray]]:
        _, said = self._transcripts[path]
        recording = said and self._find_by_content(path, said, read=bool(names))
        if not names:
            return {}
        transcript = self._load(path)
        recording = recording or self._find_by_name(path, transcript)
        return _hear_alone(transcript, recording, names)

    def cut_clips(self, given: Iterable[str] = ()) -> dict[str, bytes]:
        """A clip for each name that is not `given`, from as few recordings as will do.

        Raises `ValueError` if a person is left out for want of a recording.
        """
        given = set(given)
        heard: dict[str, list[np.ndarray]] = {
            name: [] for name in self.names if name not in given
        }
        faults: dict[Path, str] = {}
        for path, (names, _) in self._transcripts.items():
            short = [n for n in names if n in heard and _seconds(heard[n]) < _LONGEST_S]
            try:
                for name, pieces in self._hear(path, short).items():
                    heard[name] += pieces
            except (OSError, ValueError, VLLMValidationError) as error:
                faults[path] = f"{path}: {error}"
        unheard = [name for name in heard if _seconds(heard[name]) < _SHORTEST_S]
        if lost := {n for p in faults for n in self._transcripts[p][0] if n in unheard}:
            raise ValueError(
                f"There is no voice for {', '.join(sorted(lost))}. "
                f"{' '.join(faults.values())} If a recording has moved, give its "
                "folder along with the transcripts."
            )
        for fault in faults.values():
            self._tell(f"{fault} Its people are known from other recordings.")
        for name in unheard:
            self._tell(
                f"{name} cannot be recognised, having spoken alone for less than "
                f"{_SHORTEST_S} s."
            )
        return {n: _encode(pieces) for n, pieces in heard.items() if n not in unheard}
