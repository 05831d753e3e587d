# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Writes a signal as recorders, browsers and editors save it."""

import io
from typing import Any

import av
import numpy as np
import numpy.typing as npt
import soxr


class _Pipe(io.BytesIO):
    """A muxer cannot go back in this, to fill in a length or an index."""

    def seekable(self) -> bool:
        return False


def _add_picture(container: Any, codec: str) -> Any:
    stream = container.add_stream(codec, rate=1)
    stream.width = stream.height = 32
    stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    return stream


def save(
    audio: npt.ArrayLike,
    rate: int,
    format: str = "wav",
    codec: str | None = "pcm_s16le",
    to_rate: int = 48000,
    layout: str = "mono",
    piped: bool = False,
    picture: str | None = None,
    start_s: int = 0,
) -> bytes:
    file = _Pipe() if piped else io.BytesIO()
    with av.open(file, "w", format) as container:
        video = picture and _add_picture(container, picture)
        stream: Any = codec and container.add_stream(codec, rate=to_rate, layout=layout)
        if video:
            image = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            container.mux([*video.encode(image), *video.encode(None)])
        if stream:
            mono = soxr.resample(np.asarray(audio, np.float32), rate, to_rate)
            samples = np.repeat(mono, av.AudioLayout(layout).nb_channels)[None]
            frame = av.AudioFrame.from_ndarray(samples, "flt", layout)
            frame.rate, frame.pts = to_rate, start_s * to_rate
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
