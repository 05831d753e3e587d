# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribe recordings with `LLM`, on the server's own decoder and parser.

python examples/speech_to_text/vibevoice_asr/offline.py meeting.mp3
"""

import argparse
from pathlib import Path

from vllm import LLM, EngineArgs
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.model_executor.models.interfaces_segments import Segment
from vllm.model_executor.models.vibevoice_asr import (
    VibeVoiceAsrForConditionalGeneration as Model,
)
from vllm.utils.argparse_utils import FlexibleArgumentParser


def transcribe(llm: LLM, path: Path, hotwords: str | None = None) -> list[Segment]:
    config = llm.model_config
    limits = Model.get_audio_limits(config)
    limits.measure(path)  # Refuses too long a recording before it costs memory.
    audio = limits.decode(path)
    stt_config = Model.get_speech_to_text_config(config, "transcribe")
    params = SpeechToTextParams(audio, stt_config, config, hotwords=hotwords)
    (result,) = llm.generate(Model.get_generation_prompt(params), use_tqdm=False)

    parser = Model.get_segment_parser(len(audio) / limits.sample_rate)
    events = parser.feed(result.outputs[0].text) + parser.finish()
    if not parser.complete:
        print(f"The transcript of {path} is cut off.")
    return [event for event in events if isinstance(event, Segment)]


def main(args: argparse.Namespace) -> None:
    llm = LLM.from_engine_args(EngineArgs.from_cli_args(args))
    for path in args.files:
        print(path)
        for segment in transcribe(llm, path, args.hotwords):
            speaker = f"Speaker {segment.speaker}: " if segment.speaker else ""
            print(f"{segment.start:8.2f} {segment.end:8.2f}  {speaker}{segment.text}")


if __name__ == "__main__":
    parser = FlexibleArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--hotwords", help="names and terms that the audio holds")
    EngineArgs.add_cli_args(parser).set_defaults(model="microsoft/VibeVoice-ASR")
    main(parser.parse_args())
