# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An output folder by itself, with no command and no model around it."""

from dataclasses import replace

import pytest

from vllm.entrypoints.speech_to_text.command.inputs import Input
from vllm.entrypoints.speech_to_text.command.origin import Wanted
from vllm.entrypoints.speech_to_text.command.outputs import Outputs
from vllm.entrypoints.speech_to_text.command.redacted_folder import RedactedFolder
from vllm.entrypoints.speech_to_text.command.redactor import Redactor
from vllm.entrypoints.speech_to_text.segments.edits.glossary import Glossary
from vllm.entrypoints.speech_to_text.segments.edits.redaction import Redaction
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript

pytestmark = pytest.mark.skip_global_cleanup

WANTED = Wanted(["json", "txt"], {}, {}, {}, Glossary(), False, None, [])
SEGMENT = {"start": 0, "end": 1, "text": "Hello, Ada."}
TRANSCRIPT = {"duration": 1, "segments": [SEGMENT]}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "ada.wav").write_bytes(b"The first take.")
    return Input(tmp_path / "ada.wav", "ada")


def test_only_another_recording_needs_the_model_again(tmp_path, file):
    out = tmp_path / "out"
    Outputs(out, file, WANTED).write(SavedTranscript.from_dict(TRANSCRIPT), "model")
    assert not Outputs(out, file, WANTED).is_due

    wanted = replace(WANTED, glossary=Glossary.parse("Ada -> Grace"))
    assert Outputs(out, file, wanted).write_saved()
    assert (out / "ada.txt").read_text() == "[00:00:00] Hello, Grace.\n"

    file.path.write_bytes(b"Another take.")
    outputs = Outputs(out, file, wanted)
    assert outputs.is_due and not outputs.write_saved()


def test_redacted_copies_need_a_folder_of_their_own(tmp_path, file):
    redactor = Redactor(Redaction.parse("Ada -> P1"))
    with pytest.raises(ValueError, match="ada.wav is no redacted copy"):
        RedactedFolder(tmp_path, redactor)
    folder = RedactedFolder(tmp_path / "shared", redactor)
    folder.write(file, SavedTranscript.from_dict(TRANSCRIPT), WANTED)
    assert folder.finish() == {}
    assert (tmp_path / "shared/P1.txt").read_text() == "[00:00:00] Hello, P1.\n"
