# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The format of VibeVoice-ASR's answers, for the speculative method `prediction`."""

from vllm.v1.worker.gpu.spec_decode.prediction.template import Field, Phrase

# Most segments start where the last one ended, and an end has the first digits of its
# start. So both times have one name.
_START, _END = Field("time", first="0.0", repeats=True), Field("time")
_SPEAKER = Field("speaker", first="0")
_UP_TO_TEXT = _START, ',"End":', _END, ',"Speaker":', _SPEAKER, ',"Content":"'

PHRASES: list[Phrase] = [
    ('[{"Start":', *_UP_TO_TEXT),
    ('."},{"Start":', *_UP_TO_TEXT),
    ('?"},{"Start":', *_UP_TO_TEXT),
    # Fine-tunes may use the prompt's names for the keys.
    (
        *('{"Start time":', _START, ',"End time":', _END),
        *(',"Speaker ID":', _SPEAKER, ',"Content":"'),
    ),
]
