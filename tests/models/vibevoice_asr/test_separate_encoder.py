# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One server encodes the audio, and another decodes from its embeddings."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

from .audio import RATE, encode, sound, user
from .server import SMALL, encoder_cache_flag, serve
from .test_parity import chat, largest_error

FLAGS = [*SMALL, "--dtype=float32", "--max-model-len=2048"]


@pytest.mark.slow_test
def test_decoder_answers_from_another_servers_embeddings(
    hf_checkpoint, reference_model, tmp_path
):
    model = shutil.copytree(hf_checkpoint, tmp_path / "model")
    # The one that is sent is two items.
    sent, unsent = sound(61 * RATE, seed=1), sound(3 * RATE, seed=2)
    # The CPU runner refuses `ec_producer`, which leaves the decoder out.
    with serve(model, *FLAGS, encoder_cache_flag("ec_both", tmp_path)) as encoder:
        create = encoder.client.audio.transcriptions.create
        options = {"model": str(model), "file": encode(sent)}
        options["extra_body"] = {"max_completion_tokens": 6}
        transcript = create(**options).text

    # With its own encoders spoilt, it can only be right by what it is given.
    weights = load_file(model / "model.safetensors")
    spoilt = {k: -v if "_encoder.head" in k else v.clone() for k, v in weights.items()}
    save_file(spoilt, model / "model.safetensors")
    with serve(model, *FLAGS, encoder_cache_flag("ec_consumer", tmp_path)) as decoder:
        assert decoder.client.audio.transcriptions.create(**options).text == transcript
        given, own = (chat(decoder, [user(x, "Ada")]) for x in (sent, unsent))
    assert largest_error(given, reference_model, sent) < 1e-3
    assert largest_error(own, reference_model, unsent) > 0.1
