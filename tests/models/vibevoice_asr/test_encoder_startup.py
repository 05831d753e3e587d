# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""When the served model takes the encoder's Triton kernels, and what it logs."""

from unittest.mock import Mock

import pytest

from vllm.config import ModelConfig
from vllm.model_executor.models.vibevoice_asr.encoder import backends, fused
from vllm.model_executor.models.vibevoice_asr.encoder.backends import cuda
from vllm.model_executor.models.vibevoice_asr.encoder.encoder import TiledForward

from .meta_model import meta_model


@pytest.fixture(autouse=True)
def platform(monkeypatch):
    platform = Mock(device_name="cuda")
    monkeypatch.setattr(backends, "current_platform", platform)
    return platform


@pytest.fixture
def use_kernels(monkeypatch):
    monkeypatch.setattr(cuda, "use_kernels", mock := Mock())
    return mock


def test_the_check_runs_once_and_not_for_updates(
    hf_checkpoint, use_kernels, caplog_vllm
):
    with meta_model(ModelConfig(str(hf_checkpoint))) as model:
        model.process_weights_after_loading()
        model.process_weights_after_loading()
    use_kernels.assert_called_once_with(model.audio_tower)
    assert caplog_vllm.text.count("passed their check") == 1


def test_a_failed_check_is_logged_and_leaves_plain_torch(
    hf_checkpoint, caplog_vllm, monkeypatch
):
    monkeypatch.setattr(fused, "_conv", Mock(side_effect=RuntimeError("No ptxas")))
    with meta_model(ModelConfig(str(hf_checkpoint))) as model:
        model.process_weights_after_loading()
    (record,) = (r for r in caplog_vllm.records if "their check" in r.message)
    assert record.levelname == "WARNING" and "use plain torch" in record.message
    assert "No ptxas" in caplog_vllm.text
    tower = model.audio_tower
    for encoder in (tower.acoustic_encoder, tower.semantic_encoder):
        assert encoder.forward_class is TiledForward


def test_an_override_turns_the_kernels_off(hf_checkpoint, use_kernels, caplog_vllm):
    overrides = {"audio_encoder_kernels": False}
    with meta_model(ModelConfig(str(hf_checkpoint), hf_overrides=overrides)) as model:
        model.process_weights_after_loading()
    assert not use_kernels.called
    assert "because of audio_encoder_kernels" in caplog_vllm.text


def test_compiled_blocks_are_kept(hf_checkpoint, use_kernels, caplog_vllm):
    with meta_model(ModelConfig(str(hf_checkpoint))) as model:
        # As `compile_mm_encoder` leaves it.
        model.audio_tower.acoustic_encoder.stem.blocks[0].do_not_compile = False
        model.process_weights_after_loading()
    assert not use_kernels.called
    assert "because of compile_mm_encoder" in caplog_vllm.text


@pytest.mark.parametrize(("device", "recordings"), [("rocm", 1), ("cuda", 0)])
def test_nothing_is_checked_without_a_gpu_or_a_tower(
    device, recordings, hf_checkpoint, platform, use_kernels
):
    platform.device_name = device
    config = ModelConfig(str(hf_checkpoint), limit_mm_per_prompt={"audio": recordings})
    with meta_model(config) as model:
        model.process_weights_after_loading()
    assert not use_kernels.called
