# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import io

import numpy as np
import pybase64
import pytest
import soundfile

from vllm.multimodal.media import MediaConnector

pytestmark = pytest.mark.skip_global_cleanup


@pytest.mark.parametrize(
    "media_type",
    [
        "audio/webm;codecs=opus",
        "video/webm;codecs=vp8,opus",
        'video/mp4; codecs="avc1.42E01E, mp4a.40.2"',
    ],
)
def test_type_may_have_parameters(media_type):
    soundfile.write(file := io.BytesIO(), np.zeros(800), 8000, format="WAV")
    url = f"data:{media_type};base64,{pybase64.b64encode(file.getvalue()).decode()}"
    audio, rate = MediaConnector().fetch_audio(url)
    assert (len(audio), rate) == (800, 8000)
