# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The miniature's words come at the times at which a player plays them."""

import pytest
import soxr

from demo import accuracy

from ..multimodal.media.audio_files import record

RATE = 16000
OPUS = {"rate": RATE, "format": "ogg", "codec": "libopus"}
MKV = {"rate": RATE, "format": "matroska", "codec": "aac"}
WAV = {"rate": RATE, "format": "wav", "codec": "pcm_s16le"}
# Between the clip's first and second turn.
PAUSE_S = 3.42
PAUSE = int(PAUSE_S * RATE)

# name: the file's bytes from the samples, and how much later each turn starts
FILES = {
    "late.mkv": (
        lambda a: record(a, **MKV, video_s=11, retime=lambda t: t + 4),
        [4, 4, 4],
    ),
    "hole.mka": (
        lambda a: record(a, **MKV, retime=lambda t: t + (t > PAUSE_S)),
        [0, 1, 1],
    ),
    "inverted.wav": (lambda a: record([a, -a], **WAV), [0, 0, 0]),
    "joined.opus": (
        lambda a: record(a[:PAUSE], **OPUS) + record([a[PAUSE:]] * 2, **OPUS),
        [0, 0, 0],
    ),
    "tracks.mkv": (lambda a: record(a, [a[::-1]] * 2, **MKV), [0, 0, 0]),
    "call.g722": (
        lambda a: record(a, rate=RATE, format="g722", codec="g722"),
        [0, 0, 0],
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_words_and_times(server, clips, name):
    clip, (make, delays) = clips["turns-3b"], FILES[name]
    data = make(soxr.resample(*clip.samples(), RATE))
    result = server.client.audio.transcriptions.create(
        model="miniature", file=(name, data), response_format="diarized_json"
    )
    answer = accuracy.transcribe(
        server.client, "miniature", accuracy.Clip(data, name.split(".")[1], ())
    )
    starts = [turn.start + delay for turn, delay in zip(clip.segments, delays)]
    for segments in (result.segments, accuracy.parse(answer)):
        assert [s.text for s in segments] == [turn.text for turn in clip.segments]
        assert [s.start for s in segments] == pytest.approx(starts, abs=0.25)
    codes = [warning["code"] for warning in result.warnings]
    assert codes == ["other_audio_tracks"] * (name == "tracks.mkv")
