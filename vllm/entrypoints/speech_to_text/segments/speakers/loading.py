# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Finds the voice model: the operator's, the checkpoint's own, or the default."""

from pathlib import Path

import regex as re
from huggingface_hub import hf_hub_url
from huggingface_hub.errors import (
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from vllm import envs
from vllm.logger import init_logger
from vllm.transformers_utils.repo_utils import hf_api, try_get_local_file

from .voice_model import VoiceModel

logger = init_logger(__name__)

SETTING = "VLLM_TRANSCRIPTION_VOICE_MODEL"
CHECKPOINT_FILE = "voice_model.onnx"
# CAM++, from Alibaba's 3D-Speaker project (Apache-2.0).
_DEFAULT = (
    "csukuangfj/speaker-embedding-models",
    "0743f301363dec56491a490f6d6cbc9d67f9a3bf",
    "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
)
_ON_HUB = re.compile(r"(\w[\w.-]*/[\w.-]+)(?<!\.onnx)(?:@([^:]+))?(?::(.+))?")
_HUB_TIMEOUT_S = 10


def load_voice_model(checkpoint: str, revision: str | None) -> VoiceModel | None:
    """`None` if there is to be none, or if it cannot be had for now."""
    setting = envs.VLLM_TRANSCRIPTION_VOICE_MODEL
    if setting is not None:
        try:
            path = _find_named(setting) if setting else None
            return VoiceModel(path) if path else None
        except (ImportError, OSError, RuntimeError, ValueError) as error:
            raise ValueError(f"{SETTING}={setting} cannot be used: {error}") from error
    try:
        return VoiceModel(_find_own(checkpoint, revision) or _fetch(*_DEFAULT))
    except Exception as error:
        _tell_of_absence(error)
        return None


def _find_named(setting: str) -> Path | None:
    if Path(setting).is_file():
        return Path(setting)
    if not (name := _ON_HUB.fullmatch(setting)):
        raise FileNotFoundError("There is no such file.")
    try:
        return _fetch(name[1], name[2], name[3] or CHECKPOINT_FILE)
    except (RemoteEntryNotFoundError, RepositoryNotFoundError, RevisionNotFoundError):
        raise
    except Exception as error:
        _tell_of_absence(error)
        return None


def _find_own(checkpoint: str, revision: str | None) -> Path | None:
    if (folder := Path(checkpoint)).exists():
        return path if (path := folder / CHECKPOINT_FILE).is_file() else None
    try:
        return _fetch(checkpoint, revision, CHECKPOINT_FILE)
    except Exception:
        return None


def _fetch(repository: str, revision: str | None, file: str) -> Path:
    if isinstance(path := try_get_local_file(repository, file, revision), Path):
        return path
    # A download would go on trying for minutes where the network drops its packets.
    url = hf_hub_url(repository, file, revision=revision, endpoint=hf_api().endpoint)
    hf_api().get_hf_file_metadata(url=url, timeout=_HUB_TIMEOUT_S)
    return Path(hf_api().hf_hub_download(repository, file, revision=revision))


def _tell_of_absence(error: Exception) -> None:
    logger.warning(
        "There is no voice model, so speakers cannot be told by their voices. Set %s "
        "to a copy of its file. The cause: %s",
        SETTING,
        error,
    )
