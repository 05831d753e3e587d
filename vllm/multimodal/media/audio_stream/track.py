# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decodes one audio track of a container, past any damage.

An hour has up to 180,000 packets, and FFmpeg decodes each in microseconds. So the loops
here take ordinary packets in runs, and join the runs into pieces of seconds.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, cast

from vllm.exceptions import VLLMValidationError
from vllm.utils.import_utils import PlaceholderModule

from .channels import is_silent, to_samples
from .clock import Piece
from .ending import _is_length_guessed, is_cut_off, stated_duration, unread_bytes
from .file import FileRange
from .packets import RUN_PACKETS, TAGS, Demuxer, Run

try:
    import av
except ImportError:
    av = PlaceholderModule("av")  # type: ignore[assignment]

if TYPE_CHECKING:
    from av.container import InputContainer

_BROADCASTS = ("mpegts", "mpeg")
# In a broadcast, a longer jump is a change of clock. This is FFmpeg's rule.
_MAX_BROADCAST_JUMP_S = 10.0
# A hole may show only in the timestamp of the page after the lost one.
_SKIP_REACH_S = 2.5
# Less than this at the end is the remains of one packet.
_MIN_DAMAGED_END_S = 0.5
# In these, each packet states its own rate and channels.
_FORMATS_THAT_MAY_CHANGE = ("aac", "ac3", "eac3", "mp3", "mpeg", "mpegts")
# A piece ends once it has this many seconds or samples.
_PIECE_S, _PIECE_SAMPLES = 2.0, 2**16
# It also ends at a timestamp that is further off than Matroska's rounding explains.
_ROUNDING_S = 0.002
# A stated length may be rounded, or leave out a codec's padding.
_STATED_SLACK_S = 2.0
# Silence decoded from other tracks: at the start, and for each second of this one.
_LISTENING_S = 600.0
_LISTENING_RATIO = 16


class UnreadableAudioError(VLLMValidationError, ValueError):
    """The file has no audio that can be read."""


def _choose(container: "InputContainer", number: int | None) -> "av.AudioStream":
    tracks = container.streams.audio
    if tracks and number is not None:
        if not 0 <= number < len(tracks):
            raise UnreadableAudioError(
                f"There is no audio track {number}. The file has {len(tracks)}, "
                "counted from 0.",
                parameter="audio_track",
            )
        tracks = tracks[number : number + 1]
    if not (readable := [track for track in tracks if track.codec_context]):
        raise UnreadableAudioError("The file has no audio track that can be decoded.")
    default = av.stream.Disposition.default
    return next((t for t in readable if t.disposition & default), readable[0])


def _has_samples(frame: "av.AudioFrame") -> bool:
    return frame.samples > 0 and frame.rate > 0


def _goes_on(piece: Piece, timestamp: float) -> bool:
    """Whether what has that timestamp may be added to the piece."""
    lead = timestamp - piece.timestamp - piece.seconds
    return piece.seconds < _PIECE_S and -_ROUNDING_S < lead < _ROUNDING_S


class Track:
    """Call `packets` or `frames`, once. The rest describes what that read."""

    def __init__(
        self, file: FileRange, container: "InputContainer", number: int | None
    ) -> None:
        self._file = file
        self._container = container
        self._stream = _choose(container, number)
        self._codec = self._stream.codec_context
        self._demuxer = Demuxer(file, container)
        self._format = container.format.name
        self._other_tracks = {
            stream.index: number
            for number, stream in enumerate(container.streams.audio)
            if stream.index != self._stream.index
        }
        # For a bare stream, FFmpeg makes timestamps up from the first frame's rate.
        is_bare = container.format.flags & cast(
            int, av.format.Flags.generic_index.value
        )
        self._has_timestamps = not is_bare or self._format in ("ogg", "flac")
        self._shift = 0.0
        self._listening_left_s = _LISTENING_S
        self._after_skip_until = -math.inf
        self._after_damage = False
        self._lacks_last_bytes = False

        self.stated_duration_s = stated_duration(container)
        self.origin = self._origin()
        """The timestamp at which a player starts, or None for the track's first."""
        self.error: str | None = None
        """Why the first bad packet was refused."""
        self.lost_at_end_s = 0.0
        self.other_tracks_with_sound: list[int] = []

    def _origin(self) -> float | None:
        streams = [
            stream
            for stream in self._container.streams
            if stream.type in ("audio", "video")
            and stream.index not in self._demuxer.cover_art
        ]
        starts = [
            float(stream.start_time * stream.time_base)
            for stream in streams
            if stream.start_time is not None and stream.time_base
        ]
        if len(streams) == 1 or not self._has_timestamps:
            return None
        return min(starts, default=None)

    @property
    def has_damaged_end(self) -> bool:
        return self.lost_at_end_s > _MIN_DAMAGED_END_S

    def is_cut_off(self) -> bool:
        return (
            self._lacks_last_bytes
            or self._after_damage
            or is_cut_off(self._file, self._container, self._demuxer.extent)
        )

    def unread_bytes(self) -> int:
        return unread_bytes(self._file, self._container, self._demuxer.extent)

    def packets(self, watch_channels: bool) -> Iterator[Piece]:
        """Only a few come with a frame, which tells the rate and the channels.

        Without `watch_channels`, a change of channels may go unnoticed.
        """
        tick, end = float(self._stream.time_base or 0), 0.0
        first_rate, scale = 0, 1.0
        is_aac = self._codec.name == "aac"
        may_change = self._format in _FORMATS_THAT_MAY_CHANGE
        is_watched = may_change and (is_aac or watch_channels)
        piece, unwatched = None, 0
        is_at_end = not watch_channels and self._demuxer.skip_to_end(self._stream)
        # FFmpeg makes an MP3's timestamps by counting, so they tell what was skipped.
        has_timestamps = self._has_timestamps or is_at_end
        if is_at_end:
            # The clock takes the skipped packets for a hole that begins here.
            yield Piece(float(self._stream.start_time or 0) * tick, 0.0)
        for run in self._own_runs(listen=False):
            frame = None
            if not first_rate or (is_watched and unwatched >= RUN_PACKETS):
                frames = chain.from_iterable(map(self._decode, run.packets))
                frame, unwatched = next(filter(_has_samples, frames), None), 0
            unwatched += len(run.packets)
            if frame is not None:
                first_rate = first_rate or frame.rate
                if is_aac:
                    # FFmpeg times all of its packets by the first rate.
                    scale = first_rate / frame.rate
            if has_timestamps and (pts := run.packets[0].pts) is not None:
                end = pts * tick + self._shift
            seconds = run.ticks * tick * scale
            if piece and frame is None and _goes_on(piece, end):
                piece.seconds += seconds
            else:
                if piece:
                    yield piece
                piece = Piece(end, seconds, frame)
            end += seconds
        if piece:
            yield piece

    def frames(self) -> Iterator[Piece]:
        """Each piece has its decoded frames, joined into one."""
        piece, fifo = None, av.AudioFifo()
        for frame, time, after_damage in self._timed_frames():
            frame.pts = None  # The FIFO would insist on exact ones.
            if piece and (
                after_damage
                or piece.after_damage
                or fifo.samples >= _PIECE_SAMPLES
                or not _goes_on(piece, time)
            ):
                yield self._complete(piece, fifo)
                piece = None
            try:
                fifo.write(frame)
            except ValueError:  # The rate, the format or the channels have changed.
                if piece:
                    yield self._complete(piece, fifo)
                piece, fifo = None, av.AudioFifo()
                fifo.write(frame)
            if not piece:
                # FLAC numbers its frames, so it has no hole but by damage.
                after_skip = time < self._after_skip_until or self._format == "flac"
                piece = Piece(time, 0.0, None, after_damage, after_skip)
            piece.seconds += frame.samples / frame.rate
        if piece:
            yield self._complete(piece, fifo)

    def _complete(self, piece: Piece, fifo: "av.AudioFifo") -> Piece:
        piece.frame = fifo.read()
        self._listening_left_s += _LISTENING_RATIO * piece.seconds
        return piece

    def _timed_frames(self) -> Iterator[tuple["av.AudioFrame", float, bool]]:
        """Each frame, its timestamp, and whether what came before it was lost."""
        tick, end = float(self._stream.time_base or 0), 0.0
        runs = self._own_runs(listen=True)
        for packet in chain.from_iterable(run.packets for run in runs):
            for frame in self._decode(packet):
                if not (samples := frame.samples) or (rate := frame.rate) <= 0:
                    continue
                end += self.lost_at_end_s
                if self._has_timestamps and (pts := frame.pts) is not None:
                    end = pts * tick + self._shift
                yield frame, end, self._after_damage
                end += samples / rate
                self._after_damage, self.lost_at_end_s = False, 0.0
            if self._after_damage:
                self.lost_at_end_s += max(0, packet.duration or 0) * tick
        for frame in filter(_has_samples, self._decode(None)):
            yield frame, end, False
            end += frame.samples / frame.rate

    def _decode(self, packet: "av.Packet | None") -> list["av.AudioFrame"]:
        try:
            return self._codec.decode(packet)
        except av.FFmpegError as error:
            data = b"" if packet is None else bytes(packet)
            is_filler = data.lstrip(b"\0").startswith(TAGS) or not any(data)
            if data and (self._has_timestamps or not is_filler):
                self.error = self.error or str(error.strerror)
                self._after_damage = True
            return []

    def _listen(self, packet: "av.Packet") -> None:
        """Decodes another track until it makes a sound, or may well have one."""
        has_sound = not packet.stream.codec_context or self._listening_left_s < 0
        with suppress(av.FFmpegError):
            for frame in [] if has_sound else packet.decode():
                assert isinstance(frame, av.AudioFrame)
                self._listening_left_s -= frame.samples / max(1, frame.rate)
                has_sound |= not is_silent(to_samples([frame]))
        if has_sound:
            number = self._other_tracks.pop(packet.stream_index)
            self.other_tracks_with_sound.append(number)

    def _silence_bytes(self) -> int:
        """How many zeros may be audio. Only PCM stores silence that way."""
        if "pcm" not in self._codec.name:
            return 0
        stated = self.stated_duration_s * (self._codec.bit_rate or 0) / 8
        return int(stated) or self._file.size

    def _latest_timestamp(self) -> float:
        """Any later one contradicts the length that the file's header states."""
        flags = self._container.format.flags
        # The length of a broadcast or a chain is only that of its last clock.
        is_chain = flags & cast(int, av.format.Flags.ts_discont.value)
        if is_chain or self.stated_duration_s <= 0:
            return math.inf
        start = (self._stream.start_time or 0) * (self._stream.time_base or 0)
        return start + self.stated_duration_s + _STATED_SLACK_S

    def _is_length_guessed(self) -> bool:
        return _is_length_guessed(self._file, self._container, self._demuxer.extent)

    def _is_misnumbered(self, packet: "av.Packet") -> bool:
        """Early FLAC encoders did not flag blocks of several sizes, so FFmpeg takes
        the number of a block's first sample for the number of the block."""
        sizes = self._codec.extradata or b""
        return sizes[:2] != sizes[2:4] and not bytes(packet).startswith(b"\xff\xf9")

    def _own_runs(self, listen: bool) -> Iterator[Run]:
        """Notes what the other streams and the skipped bytes say of this track."""
        own, extent = self._stream.index, self._demuxer.extent
        ticks = [float(stream.time_base or 0) for stream in self._container.streams]
        latest = self._latest_timestamp()
        is_flac, is_broadcast = self._format == "flac", self._format in _BROADCASTS
        # For each stream, where its last run ended, and since when it has had no jump.
        ends = {} if self.origin is None else {own: self.origin}
        steady_since: dict[int, float] = {}
        is_first, skipped = True, False

        for run in self._demuxer.runs(self._silence_bytes()):
            first, skipped = run.packets[0], skipped or run.after_skip
            index, pts = first.stream_index, first.pts
            time = ends.get(index, 0.0) if pts is None else pts * ticks[index]
            if index == own and (
                (is_flac and self._is_misnumbered(first))
                or (time > latest and not self._is_length_guessed())
            ):
                for packet in run.packets:
                    packet.pts = packet.dts = None
                time = extent.seconds
            jump = time - ends.get(index, time)
            ends[index] = end = time + run.ticks * ticks[index]
            if end > extent.seconds:
                extent.seconds = end
            if index != own:
                if abs(jump) > _MAX_BROADCAST_JUMP_S or index not in steady_since:
                    steady_since[index] = time
                for packet in run.packets if listen else ():
                    if index in self._other_tracks:
                        self._listen(packet)
                continue

            if is_broadcast and jump > _MAX_BROADCAST_JUMP_S:
                # It is a hole if another stream played on through most of it.
                played = [
                    min(ends[other], time) - max(since, time - jump)
                    for other, since in steady_since.items()
                ]
                if max(played, default=0) < jump / 2:
                    self._shift -= jump
            if not is_first and (skipped or first.is_corrupt):
                self._after_skip_until = time + self._shift + _SKIP_REACH_S
            if skipped and not self._has_timestamps:
                self._after_damage = True
            # A WAV file that states no length always ends in a short packet.
            self._lacks_last_bytes = first.is_corrupt and self._format != "wav"
            is_first = skipped = False
            yield run
