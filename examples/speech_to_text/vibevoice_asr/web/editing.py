# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The edits that the browser asks for, each of which makes a new transcript."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt

from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript
from vllm.entrypoints.speech_to_text.segments.transcript.segment import Segment

from .errors import PageError
from .view import ACCEPTED, find_speaker, with_words


def _with_segment(
    transcript: SavedTranscript, index: int, segment: Segment
) -> SavedTranscript:
    segments = list(transcript.segments)
    segments[index] = segment
    return replace(transcript, segments=segments)


class Correct(BaseModel):
    kind: Literal["correct"]
    segment: NonNegativeInt
    text: str
    """A blank one deletes the segment."""
    speaker: str | None = None
    """As it is shown, or a new name. It is empty for nobody, and None to keep it."""
    split_at: NonNegativeInt | None = None
    """An index into `text`."""

    def apply(self, transcript: SavedTranscript) -> SavedTranscript:
        transcript = with_words(transcript)
        answer = transcript.to_dict()
        segment = answer["segments"][self.segment]
        segment["text"] = text = self.text.replace("\n", " ")
        if self.speaker is not None:
            segment["speaker"] = speaker = find_speaker(transcript, self.speaker)
            if speaker and speaker not in transcript.speakers:
                # Renaming checks the name, and notes that it is one.
                alone = [Segment(0, 0, "new", text)]
                named = replace(transcript, segments=alone).rename({"new": speaker})
                answer["known_speaker_names"] = named.known_speaker_names
        # Reading it again fits the words, the gaps and the warnings to the new text.
        corrected = SavedTranscript.from_dict(answer)
        if self.split_at is None:
            return corrected
        before, after = text[: self.split_at].lstrip(), text[self.split_at :]
        if not (before and after.strip()):
            raise PageError("To split a segment, put the cursor between two words.")
        return corrected.split(self.segment, len(before))


class Rename(BaseModel):
    kind: Literal["rename"]
    speakers: list[str]
    """They become one."""
    name: str

    def apply(self, transcript: SavedTranscript) -> SavedTranscript:
        if not (name := find_speaker(transcript, self.name)):
            raise PageError("The speaker needs a name.")
        return transcript.rename({old: name for old in self.speakers if old != name})


class Accept(BaseModel):
    kind: Literal["accept"]
    segment: NonNegativeInt
    word: NonNegativeInt

    def apply(self, transcript: SavedTranscript) -> SavedTranscript:
        segment = transcript.segments[self.segment]
        words = list(segment.words)
        fields = words[self.word].own_fields | {ACCEPTED: True}
        words[self.word] = replace(words[self.word], own_fields=fields)
        segment = replace(segment, words=tuple(words))
        return _with_segment(transcript, self.segment, segment)


class Replace(BaseModel):
    kind: Literal["replace"]
    phrase: str
    match_case: bool
    new: str
    match: NonNegativeInt | None = None
    """Which one to replace, if not all."""

    def apply(self, transcript: SavedTranscript) -> SavedTranscript:
        matches = transcript.find(self.phrase, self.match_case)
        chosen = matches if self.match is None else [matches[self.match]]
        return transcript.replace_matches(chosen, self.new)


class ChooseRecording(BaseModel):
    kind: Literal["recording"]
    recording: str


class Restore(BaseModel):
    kind: Literal["restore"]
    to: str
    """An earlier version."""


Edit = Annotated[
    Correct | Rename | Accept | Replace | ChooseRecording | Restore,
    Field(discriminator="kind"),
]
