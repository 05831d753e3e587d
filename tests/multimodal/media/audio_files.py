# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The kinds of file that recorders, browsers and editors save, and their readers."""

import io

import av
import numpy as np
import psutil

from benchmarks.audio_files import save as save

# name: the arguments of `save`
KINDS = {
    "8-bit wav": {"codec": "pcm_u8"},
    "16-bit wav at 8 kHz": {"to_rate": 8000},
    "16-bit stereo wav": {"to_rate": 44100, "layout": "stereo"},
    "24-bit wav at 96 kHz": {"codec": "pcm_s24le", "to_rate": 96000},
    "float wav": {"codec": "pcm_f32le", "to_rate": 24000},
    "mu-law wav": {"codec": "pcm_mulaw", "to_rate": 8000},
    "piped wav": {"piped": True},
    "5.1 wav": {"layout": "5.1"},
    "7.1 flac": {"format": "flac", "codec": "flac", "layout": "7.1"},
    "mp3 with cover art": {"format": "mp3", "codec": "mp3", "picture": "mjpeg"},
    "flac": {"format": "flac", "codec": "flac", "layout": "stereo"},
    "opus": {"format": "ogg", "codec": "libopus"},
    "m4a with its index last": {"format": "ipod", "codec": "aac"},
    "webm with no duration": {"format": "webm", "codec": "libopus", "piped": True},
    "mp4 video": {"format": "mp4", "codec": "aac", "picture": "mpeg4"},
    "late first timestamp": {"format": "mpegts", "codec": "aac", "start_s": 590},
}


def record(
    *tracks, rate, format, codec, retime=lambda time: time, video_s=0, defaults=()
):
    """Audio tracks of `[channels, samples]`, each packet at `retime` of its time."""
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        packets = []
        if video_s:
            name = {"webm": "libvpx", "ogg": "libvpx", "flv": "flv"}.get(
                format, "mpeg4"
            )
            video = container.add_stream(name, rate=2, width=32, height=32)
        tracks = [np.atleast_2d(track).astype(np.float32) for track in tracks]
        layouts = [f"{len(track)}c" for track in tracks]
        streams = [container.add_stream(codec, rate, layout=name) for name in layouts]
        for number in defaults:
            streams[number].disposition = av.stream.Disposition.default
        container.start_encoding()

        if video_s:
            for index in range(2 * video_s):
                frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
                frame.pts = index
                packets += video.encode(frame)
            packets += video.encode(None)
        for track, layout, stream in zip(tracks, layouts, streams):
            frame = av.AudioFrame.from_ndarray(track.T.reshape(1, -1), "flt", layout)
            frame.rate, frame.pts = rate, 0
            for packet in [*stream.encode(frame), *stream.encode(None)]:
                time = retime(float(packet.pts * packet.time_base))
                packet.pts = packet.dts = round(time / packet.time_base)
                packets.append(packet)
        container.mux(sorted(packets, key=lambda p: p.dts * p.time_base))
    return file.getvalue()


def worker_processes(parent=None):
    """The living audio workers of that process, or of this one."""
    return [
        child
        for child in psutil.Process(parent).children()
        if child.status() != "zombie" and "worker_main" in " ".join(child.cmdline())
    ]
