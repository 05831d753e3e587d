# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The kinds of file that recorders, browsers and editors save."""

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
