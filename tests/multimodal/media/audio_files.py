# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Writes a signal as recorders, browsers and editors save it."""

import io

import av
import numpy as np
import soxr


class _Pipe(io.BytesIO):
    """A muxer cannot go back in this, to fill in a length or an index."""

    def seekable(self):
        return False


def _add_picture(container, codec, **options):
    stream = container.add_stream(codec, rate=1)
    stream.width = stream.height = 32
    stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    for name, value in options.items():
        setattr(stream, name, value)
    return stream


def save(
    audio,
    rate,
    format="wav",
    codec="pcm_s16le",
    to_rate=48000,
    layout="mono",
    piped=False,
    picture=None,
    start_s=0,
):
    file = _Pipe() if piped else io.BytesIO()
    with av.open(file, "w", format) as container:
        video = picture and _add_picture(container, picture)
        stream = codec and container.add_stream(codec, rate=to_rate, layout=layout)
        if video:
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            container.mux([*video.encode(frame), *video.encode(None)])
        if stream:
            mono = soxr.resample(np.asarray(audio, np.float32), rate, to_rate)
            samples = np.repeat(mono, av.AudioLayout(layout).nb_channels)[None]
            frame = av.AudioFrame.from_ndarray(samples, "flt", layout)
            frame.rate, frame.pts = to_rate, start_s * to_rate
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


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
