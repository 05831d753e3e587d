# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Times are a player's, and what is left out is reported."""

import errno
import io
import struct
import threading
import tracemalloc
from functools import cache
from itertools import count, pairwise

import av
import numpy as np
import pytest
import soundfile

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.audio_stream import AudioReadCancelledError, AudioReader
from vllm.multimodal.media.audio_stream.channels import mix_to_rows
from vllm.multimodal.media.audio_stream.clock import Piece, place
from vllm.multimodal.media.audio_stream.file import FileRange
from vllm.multimodal.media.audio_stream.packets import Demuxer

from .audio_files import KINDS, record, save

pytestmark = pytest.mark.skip_global_cleanup

RATE = 16000
# name: FFmpeg's format and codec
TIMED = {
    "mkv": ("matroska", "aac"),
    "webm": ("webm", "libopus"),
    "mp4": ("mp4", "aac"),
    "ogg": ("ogg", "libopus"),
    "ts": ("mpegts", "aac"),
    "flv": ("flv", "aac"),
}
CONTAINERS = {
    **TIMED,
    "flac": ("flac", "flac"),
    "mp3": ("mp3", "mp3"),
    "aac": ("adts", "aac"),
    "wav": ("wav", "pcm_s16le"),
    "aiff": ("aiff", "pcm_s16be"),
}


def beeps(*starts, seconds=6, rate=RATE):
    """Beeps of 0.3 s over a faint hiss, which keeps the bit rate even."""
    times = np.arange(seconds * rate) / rate
    is_on = sum((start <= times) & (times < start + 0.3) for start in starts)
    hiss = np.random.default_rng(0).normal(0, 0.01, len(times))
    return 0.5 * np.sin(2 * np.pi * 440 * times) * is_on + hiss


def write(name, *tracks, rate=RATE, **options):
    format, codec = CONTAINERS[name]
    tracks = tracks or [beeps(1, 5)]
    return record(*tracks, rate=rate, format=format, codec=codec, **options)


plain = cache(write)


def open_reader(data, limit=3600, **options):
    def check_duration(seconds):
        if seconds > limit:
            raise OverflowError

    file = io.BytesIO(data) if isinstance(data, bytes) else data
    return AudioReader(file, RATE, check_duration, **options)


def read(data, **options):
    reader = open_reader(data, **options)
    seconds = reader.measure()
    audio = np.concatenate(list(reader.blocks()), axis=1)
    assert audio.dtype == np.float32 and len(audio) == reader.channels
    assert seconds == pytest.approx(audio.shape[1] / RATE, abs=0.5)
    return audio, reader.warnings


def assert_beeps(row, *starts, slack=0.15):
    loud = np.flatnonzero(np.abs(row) > 0.15) / RATE
    heard = loud[np.diff(loud, prepend=-1) > 0.2]
    assert list(heard) == pytest.approx(list(starts), abs=slack)


def assert_reads(data, *starts, codes=(), slack=0.15, **options):
    (row,), warnings = read(data, **options)
    assert_beeps(row, *starts, slack=slack)
    assert [warning.code for warning in warnings] == list(codes)
    return warnings


@pytest.mark.parametrize("kind", KINDS)
def test_whole_file_has_no_warning(kind):
    assert_reads(save(beeps(1, seconds=2), RATE, **KINDS[kind]), 1)


@pytest.mark.parametrize("late", [4, 30])
@pytest.mark.parametrize("name", TIMED)
def test_sound_that_starts_after_the_picture(name, late):
    data = write(name, video_s=late + 6, retime=lambda time: time + late)
    assert_reads(data, 1 + late, 5 + late)


@pytest.mark.parametrize("name", TIMED)
def test_audio_alone_starts_at_zero_whatever_its_clock(name):
    assert_reads(write(name, retime=lambda time: time + 40000), 1, 5)


@pytest.mark.parametrize("name", TIMED)
def test_hole_is_silence(name):
    assert_reads(write(name, retime=lambda time: time + 3 * (time > 3)), 1, 8)


@pytest.mark.parametrize(("video_s", "second"), [(0, 5), (36, 35)])
def test_long_jump_in_a_broadcast_is_a_hole_only_under_a_picture(video_s, second):
    data = write("ts", video_s=video_s, retime=lambda time: time + 30 * (time > 3))
    assert_reads(data, 1, second)


@pytest.mark.parametrize(
    ("timestamps", "starts"),
    [
        ([0, 1, 9000, 3, 4], [0, 1, 2, 3, 4]),
        ([50, 51, 0, 1, 54], [0, 1, 2, 3, 4]),
        ([0, 1.3, 1.8, 3.3, 4], [0, 1, 2, 3, 4]),
        ([7, 8, 0, 1, 5], [0, 1, 2, 3, 7]),
        ([0, 4, 5, 0, 1], [0, 4, 5, 6, 7]),
        ([0, 1.06, 2.12, 3.18, 4.24], [0, 1, 2.12, 3.12, 4.24]),
    ],
    ids=["one wrong", "two wrong", "jitter", "restart, hole", "hole, restart", "drift"],
)
def test_only_a_lasting_jump_moves_the_clock(timestamps, starts):
    pieces = place((Piece(time, 1) for time in timestamps), 0, None)
    assert [piece.start for piece in pieces] == pytest.approx(starts)


@pytest.mark.parametrize(("until", "last"), [(8.5, 13), (9.5, 16)])
def test_jump_is_ignored_only_if_it_is_undone_within_six_seconds(until, last):
    data = bytearray(write("flv", beeps(1, 13, seconds=14)))
    with av.open(io.BytesIO(data)) as container:
        for packet in container.demux():
            if packet.size and 3 < packet.pts / 1000 < until:
                # A tag has its milliseconds in these bytes. No muxer would go back.
                data[packet.pos + 4 : packet.pos + 7] = (packet.pts + 3000).to_bytes(
                    3, "big"
                )
    assert_reads(bytes(data), 1, last)


@pytest.mark.parametrize("name", ["mp4", "webm", "ogg", "mp3", "flac"])
def test_ordinary_packets_are_handled_many_at_a_time(name):
    checked = []
    reader = AudioReader(io.BytesIO(plain(name)), RATE, checked.append)
    samples = sum(block.size for block in reader.blocks())
    assert len(checked) < 8
    assert checked[-1] == pytest.approx(samples / RATE, abs=1e-3)


def crc(data, polynomial, bits):
    value = 0
    for bit in np.unpackbits(np.frombuffer(data, np.uint8)).tolist():
        value = (value << 1 ^ polynomial * (value >> bits - 1 ^ bit)) % 2**bits
    return value.to_bytes(bits // 8, "big")


@pytest.mark.parametrize("flagged", [0, 1])
@pytest.mark.parametrize("states_length", [0, 1])
def test_flac_with_blocks_of_several_sizes(flagged, states_length):
    samples = (beeps(1, 2.5, seconds=3) * 32767).astype(">i2")
    # Mono and 16 bits, in blocks of 1,000 and 2,000 samples that are not compressed.
    info = RATE << 44 | 15 << 36 | len(samples) * states_length
    data = b"fLaC\x80\0\0\x22" + struct.pack(">HH6xQ16x", 1000, 2000, info)
    edges = np.cumsum([0, *[2000, 1000] * 16]).tolist()
    for first, last in pairwise(edges):
        number = chr(first).encode()
        header = bytes([0xFF, 0xF8 + flagged, 0x75, 0x08]) + number
        header += struct.pack(">H", last - first - 1)
        frame = header + crc(header, 0x07, 8) + b"\2" + samples[first:last].tobytes()
        data += frame + crc(frame, 0x8005, 16)
    assert_reads(data, 1, 2.5, slack=0.01)


@pytest.mark.parametrize("name", ["mkv", "webm"])
def test_timestamps_past_the_stated_length_are_not_believed(name):
    data = write(name, retime=lambda time: time + 90_000 * (time > 3))
    at = data.index(b"\x44\x89\x88") + 3  # Matroska's Duration, in milliseconds.
    assert_reads(data[:at] + struct.pack(">d", 6000) + data[at + 8 :], 1, 5)


@pytest.mark.parametrize("video_s", [0, 60])
def test_mp4_is_measured_without_demuxing_all_of_it(video_s, monkeypatch):
    data = write("mp4", beeps(1, seconds=60), video_s=video_s)
    read, sizes = FileRange.read, []

    def counted_read(*args):
        sizes.append(len(piece := read(*args)))
        return piece

    monkeypatch.setattr(FileRange, "read", counted_read)
    assert open_reader(data).measure() == pytest.approx(60, abs=0.1)
    assert sum(sizes) < len(data) / 2


@pytest.mark.parametrize("copies", [1, 3])
def test_mp3_is_measured_without_each_packet_in_python(copies, monkeypatch):
    data = write("mp3", beeps(1, seconds=60))
    data += data[data.index(b"\xff\xf3", 1000) :] * (copies - 1)
    read, sizes = Demuxer._read, []

    def counted_read(*args):
        for packet in read(*args):
            sizes.append(packet.size)
            yield packet

    decoded = sum(block.size for block in open_reader(data).blocks()) / RATE
    monkeypatch.setattr(Demuxer, "_read", counted_read)
    assert open_reader(data).measure() == pytest.approx(decoded, abs=0.1)
    assert sum(sizes) < len(data) / 10


def test_pages_that_a_capture_has_twice_are_measured_twice():
    data = write("ogg", beeps(1, seconds=20))
    cut = data.index(b"OggS", len(data) // 2)
    audio, _ = read(data + data[cut:])
    assert audio.shape[1] > 28 * RATE


@pytest.mark.parametrize("is_reserved", [False, True])
def test_half_of_an_mp4_measures_half_of_its_index(tmp_path, is_reserved):
    with (
        av.open(io.BytesIO(write("mp4", beeps(1, seconds=60)))) as source,
        av.open(
            path := tmp_path / "a.mp4", "w", options={"movflags": "faststart"}
        ) as f,
    ):
        stream = f.add_stream_from_template(source.streams[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            f.mux(packet)
    half = path.read_bytes()[: path.stat().st_size // 2]
    # A download that breaks off may have reserved the rest, which is then zeros.
    seconds = open_reader(half + bytes(len(half) * is_reserved)).measure()
    assert 29 < seconds < 40


def test_hole_is_refused_before_it_costs_memory():
    data = write("webm", retime=lambda time: time + 4000 * (time > 3))
    with pytest.raises(OverflowError):
        open_reader(data).measure()
    samples = 0
    with pytest.raises(OverflowError):
        for block in open_reader(data).blocks():
            samples += block.size
    assert samples < 4 * RATE


def test_memory_does_not_grow_with_the_recording():
    data = write("webm", retime=lambda time: time + 3000 * (time > 3)) + plain("webm")
    tracemalloc.start()
    samples = sum(block.size for block in open_reader(data).blocks())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert samples / RATE == pytest.approx(3012, abs=0.1)
    assert peak < 2**23


@pytest.mark.parametrize("name", [*TIMED, "flac", "mp3", "aac"])
def test_unlike_files_that_were_joined_both_play(name):
    second = write(name, [beeps(1, seconds=2, rate=48000)] * 2, rate=48000)
    assert_reads(plain(name) + second, 1, 5, 7, slack=0.3)


def test_tag_between_joined_mp3s_is_no_damage():
    picture = np.random.default_rng(0).bytes(2**17)
    tag = b"ID3\3\0\0" + bytes([0, 8, 0, 0]) + picture
    assert_reads(plain("mp3") + tag + plain("mp3"), 1, 5, 7, 11, slack=0.3)


@pytest.mark.parametrize("name", [*TIMED, "flac"])
def test_sound_after_damage_is_in_sync(name):
    data = write(name, beeps(1, 19, seconds=20))
    start, size = len(data) // 2, len(data) // 16
    data = data[:start] + bytes(size) + data[start + size :]
    (warning,) = assert_reads(data, 1, 19, codes=["damaged_audio"])
    assert 8 < warning.start < warning.end < 16


@pytest.mark.parametrize(("name", "header"), [("mp3", 4), ("aac", 7)])
def test_undecodable_packets_of_a_bare_stream_keep_their_time(name, header):
    data = bytearray(plain(name))
    with av.open(io.BytesIO(data)) as container:
        for packet in container.demux():
            if packet.size and 2 < packet.pts * packet.time_base < 3:
                body = slice(packet.pos + header, packet.pos + packet.size)
                data[body] = b"\xdf" * (packet.size - header)
    assert_reads(bytes(data), 1, 5, codes=["damaged_audio"])


@pytest.mark.parametrize("name", ["mp3", "aac"])
def test_lost_bytes_of_a_bare_stream_are_reported(name):
    data = plain(name)
    start = len(data) // 2
    _, warnings = read(data[:start] + bytes(2000) + data[start + 2000 :])
    assert [warning.code for warning in warnings] == ["damaged_audio"]


def test_warnings_stay_few():
    data = plain("aac")
    middle = len(data) // 2
    _, warnings = read((data[:middle] + bytes(600) + data[middle + 600 :]) * 40)
    assert len(warnings) == 20
    assert warnings[-1].end > 39 * 5.8


@pytest.mark.parametrize("name", [name for name in CONTAINERS if name != "mp4"])
def test_cut_off_end_is_reported(name):
    data = plain(name)
    (warning,) = assert_reads(
        data[: len(data) * 2 // 3 | 1], 1, codes=["truncated_audio"]
    )
    assert 2.5 < warning.start < 4.5


@pytest.mark.parametrize("name", ["wav", "aiff", "mp4", "mkv", "ogg", "ts"])
def test_data_after_the_end_is_reported(name):
    rest = plain("aiff" if name == "aiff" else "wav")
    assert_reads(plain(name) + rest, 1, 5, codes=["trailing_data"])


def test_understated_header_is_reported_and_tags_are_not():
    data = bytearray(plain("wav"))
    assert_reads(bytes(data) + b"iXML" + struct.pack("<I", 10**5) + b"x" * 10**5, 1, 5)
    struct.pack_into("<I", data, data.index(b"data") + 4, 3 * RATE * 2)
    (warning,) = assert_reads(bytes(data), 1, codes=["trailing_data"])
    assert warning.start == 3


@pytest.mark.parametrize("name", CONTAINERS)
def test_zeros_after_the_end_are_not_searched_chunk_by_chunk(name, monkeypatch):
    seek, calls = FileRange.seek, count()

    def counted_seek(*args):
        next(calls)
        return seek(*args)

    monkeypatch.setattr(FileRange, "seek", counted_seek)
    assert_reads(plain(name) + bytes(10**7), 1, 5)
    assert next(calls) < 50_000


@pytest.mark.parametrize(
    ("format", "piped"),
    [("wav", False), ("wav", True), ("au", True), ("matroska", True)],
)
def test_digital_silence_at_the_end_is_not_padding(format, piped):
    samples = np.concatenate([beeps(1), np.zeros(24 * RATE)])
    codec = "pcm_s16be" if format == "au" else "pcm_s16le"
    audio, _ = read(save(samples, RATE, format, codec, to_rate=RATE, piped=piped))
    assert audio.shape == (1, 30 * RATE)


@pytest.mark.parametrize("name", ["wav", "flac", "mp4", "ogg"])
def test_inverted_channel_does_not_cancel_the_other(name):
    assert_reads(write(name, [beeps(1, 5), -beeps(1, 5)]), 1, 5)


@pytest.mark.parametrize("gains", [(2, -1), (1, -2), (0, 2, -1), (0, 1, -2)])
def test_voice_keeps_its_sign_whichever_channel_is_louder(gains):
    (mixed,) = mix_to_rows(np.outer(gains, beeps(1)).astype(np.float32), 1)
    np.testing.assert_allclose(mixed, beeps(1) * 3 / len(gains), atol=1e-6)


def test_inverted_channel_gives_the_samples_of_the_first():
    expected, _ = read(plain("wav"))
    audio, _ = read(write("wav", [beeps(1, 5), -beeps(1, 5)]))
    np.testing.assert_allclose(audio, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["mkv", "mp4", "ogg", "ts"])
def test_first_track_is_read_unless_another_is_asked_for(name):
    data = write(name, beeps(1), [beeps(3)] * 2)
    (warning,) = assert_reads(data, 1, codes=["other_audio_tracks"])
    assert ": 1." in warning.message
    assert_reads(data, 3, codes=["other_audio_tracks"], track=1)
    for missing in (-1, 2):
        with pytest.raises(VLLMValidationError, match="has 2.*parameter=audio_track"):
            read(data, track=missing)


@pytest.mark.parametrize(("defaults", "start"), [([1], 3), ([0, 1], 1)])
def test_first_default_track_is_read(defaults, start):
    data = write("mkv", beeps(1), [beeps(3)] * 2, defaults=defaults)
    assert_reads(data, start, codes=["other_audio_tracks"])


def test_far_longer_track_is_not_searched_to_its_end_for_sound():
    tracks = beeps(1, seconds=2, rate=8000), np.zeros(800 * 8000)
    data = record(*tracks, rate=8000, format="matroska", codec="flac")
    assert_reads(data, 1, codes=["other_audio_tracks"])


def test_silent_track_is_reported_only_if_it_is_the_one_read():
    data = write("mkv", np.zeros(6 * RATE), beeps(3))
    assert_reads(data, codes=["other_audio_tracks", "silent_audio"])
    assert_reads(data, 3, track=1)


@pytest.mark.parametrize(
    ("filename", "format", "codec", "rate"),
    [
        ("call.g722", "g722", "g722", 16000),
        ("call.ULAW", "mulaw", "pcm_mulaw", 8000),
        ("call.alaw", "alaw", "pcm_alaw", 8000),
        ("call.sln", "s16le", "pcm_s16le", 8000),
        ("call.sln16", "s16le", "pcm_s16le", 16000),
        ("has a header.g722", "wav", "pcm_s16le", 44100),
    ],
)
def test_headerless_formats_go_by_the_name(filename, format, codec, rate):
    data = save(beeps(1, 5), RATE, format, codec, to_rate=rate)
    assert_reads(data, 1, 5, filename=filename)


@pytest.mark.parametrize("name", ["flac", "mp3", "aac", "ts"])
def test_capture_from_mid_stream_is_the_same_as_an_upload(tmp_path, name):
    data = plain(name)[len(plain(name)) // 2 :]
    (path := tmp_path / f"capture.{name}").write_bytes(data)
    uploaded, warnings = read(data, filename=path.name)
    by_path, path_warnings = read(path)
    assert np.array_equal(uploaded, by_path) and warnings == path_warnings
    # The second beep starts a second before the end.
    assert_beeps(uploaded[0], uploaded.shape[1] / RATE - 1)


@pytest.mark.parametrize(
    ("filename", "text"),
    [
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\n{}\n#EXT-X-ENDLIST"),
        ("a.ffconcat", "ffconcat version 1.0\nfile other.ts\n"),
    ],
)
def test_name_lets_no_playlist_read_other_files(tmp_path, monkeypatch, filename, text):
    monkeypatch.chdir(tmp_path)
    (other := tmp_path / "other.ts").write_bytes(plain("ts"))
    with pytest.raises(ValueError, match="not an audio or video file"):
        read(text.format(other).encode(), filename=filename)


def test_multichannel_gives_a_row_for_each_channel():
    data = write(
        "wav", [beeps(1, rate=8000), beeps(3, rate=8000), np.zeros(48000)], rate=8000
    )
    audio, (warning,) = read(data, multichannel=True)
    for row, starts in zip(audio, [[1], [3], []], strict=True):
        assert_beeps(row, *starts)
    assert warning.message == "Channel 2 is silent."


@pytest.mark.parametrize(
    ("name", "order", "rows"),
    [
        ("ogg", 1, [[1, 8], [10]]),
        ("aac", -1, [[2, 7], [4]]),
        ("aac", 1, [[1, 8], [10]]),
    ],
)
def test_rows_stay_as_the_channels_change(name, order, rows):
    halves = [write(name, beeps(1)), write(name, [beeps(2), beeps(4)])]
    audio, _ = read(b"".join(halves[::order]), multichannel=True)
    for row, starts in zip(audio, rows, strict=True):
        assert_beeps(row, *starts, slack=0.3)


def test_channel_that_has_no_row_is_mixed_into_one():
    first, second = mix_to_rows(np.float32([beeps(1), beeps(2), beeps(3)]), 2)
    assert_beeps(first, 1, 3)
    assert_beeps(second, 2)


def test_too_many_channels_are_refused_only_one_by_one():
    soundfile.write(
        file := io.BytesIO(), np.array([beeps(1)] * 9).T, RATE, format="WAV"
    )
    assert_reads(file, 1)
    with pytest.raises(VLLMValidationError, match="9 channels.*multichannel"):
        read(file, multichannel=True)


@pytest.mark.parametrize("hole", [0, 3000])
def test_cancelled_reader_stops_at_the_next_block(hole):
    data = write("webm", retime=lambda time: time + hole * (time > 3))
    blocks = open_reader(data, cancelled=(cancelled := threading.Event())).blocks()
    for _ in range(5 if hole else 1):
        next(blocks)
    cancelled.set()
    with pytest.raises(AudioReadCancelledError):
        next(blocks)


@pytest.mark.parametrize("name", ["wav", "mkv", "mp3"])
def test_failing_disk_is_not_a_bad_file(name):
    class Failing(io.BytesIO):
        reads_left = 0

        def read(self, size):
            self.reads_left -= 1
            if self.reads_left == -1:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    file = Failing(plain(name))
    file.reads_left = 1000
    read(file)
    for good_reads in range(1000 - file.reads_left):
        file.reads_left = good_reads
        with pytest.raises(OSError, match="Input/output error"):
            read(file)
