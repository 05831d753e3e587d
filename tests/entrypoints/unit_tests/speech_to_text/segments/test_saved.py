# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A saved transcript opens again, and the edits that people make to it count."""

import json
import os
from pathlib import Path

import pytest

from vllm.entrypoints.speech_to_text.segments.formats.recording_file import (
    RecordingFile,
)
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript

pytestmark = pytest.mark.skip_global_cleanup

# Users have such files. Never change this one: add another for a new version.
VERSION_1 = Path(__file__).with_name("saved") / "version_1.json"
WITH_RECORDING = VERSION_1.with_name("version_1_recording.json")


@pytest.fixture
def answer():
    return json.loads(VERSION_1.read_bytes())


def times(segment):
    return [(word.text.strip(), word.start, word.end) for word in segment.words]


def test_version_1_opens_whole(answer):
    transcript = SavedTranscript.load(VERSION_1)
    saved = json.loads(transcript.format("json"))
    # It tells of its gap only in a warning, and gains the gap's segment.
    gap = "[Not transcribed 00:00:07 to 00:00:37]"
    assert saved.pop("gaps") == [{"start": 7, "end": 37}]
    assert saved["segments"].pop(4)["text"] == gap
    assert saved["logprobs"].pop(-2)["token"] == f" {gap}"
    assert " ".join(word["word"] for word in saved["words"][-6:-1]) == gap
    del saved["words"][-6:-1]
    saved["text"] = saved["text"].replace(f" {gap}", "")
    saved["segments"][4]["id"] = "seg_4"
    assert saved == answer
    assert transcript.format("txt") == (
        "[00:00:00] [Music]\n\n"
        "[00:00:02] Ada: Shall we begin, Zoë?\n\n"
        "[00:00:03] Speaker 0: Yes, we can. 我们开始吧。\n\n"
        f"{gap}\n\n"
        "[01:00:00] Speaker 0: Thanks.\n"
    )
    assert (
        "00:00:02,000 --> 00:00:04,000\nAda: Shall we begin, Zoë?"
        in transcript.format("srt")
    )


def test_the_recording_is_found_from_wherever_the_transcript_is_saved(tmp_path):
    for folder in ("audio", "out", "far/away"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "link").symlink_to("far/away")
    (audio := tmp_path / "audio/talk.wav").write_bytes(b"abc")
    (saved := tmp_path / "out/talk.json").write_bytes(WITH_RECORDING.read_bytes())
    transcript = SavedTranscript.load(saved)
    assert transcript.recording == RecordingFile.of(audio)
    written = transcript.format("json", saved.parent)
    assert json.loads(written) == json.loads(saved.read_bytes())

    transcript.rename({0: "Ada"}).save(copy := tmp_path / "link/talk.json")
    assert json.loads(copy.read_bytes())["recording"]["path"] == "../../audio/talk.wav"
    assert SavedTranscript.load(copy).recording == transcript.recording


def test_a_recordings_name_need_not_be_utf_8(tmp_path):
    (audio := tmp_path / os.fsdecode(b"Andr\xe9.wav")).write_bytes(b"abc")
    SavedTranscript(recording=RecordingFile.of(audio)).save(tmp_path / "a.json")
    assert SavedTranscript.load(tmp_path / "a.json").recording.path == audio


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_an_editor_saves_it_gives_the_same(tmp_path, encoding):
    text = VERSION_1.read_text(encoding="utf-8")
    (tmp_path / "a.json").write_text(text, encoding, newline="\r\n")
    assert SavedTranscript.load(tmp_path / "a.json") == SavedTranscript.load(VERSION_1)


SHALL, WE, BEGIN, ZOE = (2.0, 2.3), (2.4, 2.6), (2.6, 3.1), (3.5, 4.0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Shall we start, Zoë?", [SHALL, WE, BEGIN, ZOE]),
        ("Shall begin, Zoë?", [SHALL, BEGIN, ZOE]),
        ("Shall we begin, dear Zoë?", [SHALL, WE, BEGIN, (3.1, 3.5), ZOE]),
        ("Let's begin, Zoë?", [(2.0, 2.6), BEGIN, ZOE]),
    ],
)
def test_word_times_follow_an_edited_segment(answer, text, expected):
    answer["segments"][1]["text"] = text
    transcript = SavedTranscript.from_dict(answer)
    assert times(transcript.segments[1]) == [
        (w, *t) for w, t in zip(text.split(), expected, strict=True)
    ]
    saved = json.loads(transcript.format("json"))
    assert text in saved["text"] and text in transcript.format("vtt")
    # The model wrote neither this text nor its new words.
    assert "logprobs" not in saved
    old = {word["word"] for word in answer["words"]}
    said = [word for word in saved["words"] if word["speaker"]]
    assert all(("probability" in w) == (w["word"] in old) for w in said)


def test_segments_may_be_renamed_split_and_deleted(answer):
    music, ada, *rest = answer["segments"]
    first = ada | {"end": 3.2, "text": "Shall we begin,"}
    second = ada | {"start": 3.5, "text": "Zoë?", "speaker": 7}
    answer["segments"] = [first, second, *rest]
    transcript = SavedTranscript.from_dict(answer)
    assert transcript.speakers == ["Ada", "7", "0"]
    assert times(transcript.segments[1]) == [("Zoë?", *ZOE)]
    assert transcript.text.startswith("Shall we begin, Zoë? Yes")


def test_renaming_names_and_joins_speakers(tmp_path):
    transcript = SavedTranscript.load(VERSION_1)
    transcript.rename({0: "007"}).save(tmp_path / "a.json")
    assert "[00:00:03] 007: Yes" in SavedTranscript.load(tmp_path / "a.json").format(
        "txt"
    )
    assert "Speaker 0: Shall we begin, Zoë? Yes" in transcript.rename(
        {"Ada": "0"}
    ).format("txt")
    assert transcript.speakers == ["Ada", "0"]
    with pytest.raises(ValueError, match="no speaker '1'"):
        transcript.rename({1: "Bob"})
    with pytest.raises(ValueError, match="control character"):
        transcript.rename({0: "B\0b"})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "version 2.*Upgrade"),
        ({"segments": None}, "segments"),
        ({"segments": [{"start": "soon", "end": 1, "text": "a"}]}, "segments.0.start"),
        ({"segments": [{"start": 2, "end": 1, "text": "a"}]}, "segments.0 ends before"),
    ],
)
def test_what_cannot_be_read_is_named(answer, change, cause):
    with pytest.raises(ValueError, match=cause):
        SavedTranscript.from_dict(answer | change)
