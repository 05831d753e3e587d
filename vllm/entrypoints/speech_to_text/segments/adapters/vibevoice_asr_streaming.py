# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""VibeVoice-ASR-Streaming, whose files are played through live sessions."""

from ..live.source import LiveSource

ARCHITECTURE = "VibeVoiceAsrStreamingForConditionalGeneration"

make_source = LiveSource
