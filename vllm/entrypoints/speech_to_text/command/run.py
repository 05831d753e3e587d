# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The command's steps: find what is missing or stale, transcribe that, and write it."""

import argparse
import asyncio
import math
import os
from contextlib import aclosing, closing
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from vllm.entrypoints.launchers.utils.signals import exit_on_signals
from vllm.exceptions import VLLMClientError, VLLMServerError

from ..segments.edits.glossary import Glossary
from ..segments.edits.redaction import Redaction
from ..segments.formats.cues import CueStyle
from ..segments.names import NamedSpeakers
from ..segments.pipeline.bounded import as_finished
from . import arguments, backends
from .inputs import Input, find_inputs, read_list
from .origin import Wanted, is_incomplete
from .outputs import Outputs
from .predictions import find_prediction, load_prediction
from .printout import DirectOutput, Printout
from .progress import Progress, Report, say
from .record import is_redacted
from .redacted_folder import RedactedCopy, RedactedFolder
from .redactor import Redactor
from .stems import settle_stems

_BAD_INPUT = (OSError, ValueError, VLLMClientError)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return (
            f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        )
    return str(error) or type(error).__name__


class _Command:
    def __init__(self, args: argparse.Namespace) -> None:
        """Refuses flags that make no sense, before any model is loaded."""
        self._args = args
        self._clips = arguments.read_known_speakers(args)
        glossary = arguments.read_list_file(args, "glossary", Glossary.load)
        self._glossary = glossary or Glossary()
        redaction = arguments.read_list_file(args, "redact", Redaction.load)
        self._redactor = Redactor(redaction) if redaction else None
        style = arguments.get_style(args)
        CueStyle(**style)
        self._make_fields(self._clips)
        if args.max_inflight is not None and args.max_inflight < 1:
            raise ValueError("--max-inflight must be at least 1.")

        given = args.inputs + (read_list(args.files_from) if args.files_from else [])
        if not given:
            raise ValueError("Give a recording, a folder or a saved transcript.")
        formats = sorted(set(args.formats))
        self._folder = args.output_dir and Path(os.path.abspath(args.output_dir))
        if not self._folder and (given[1:] or given[0].is_dir() or formats[1:]):
            raise ValueError("Several files or formats need --output-dir.")
        if not self._folder and formats == ["docx"] and os.isatty(1):
            raise ValueError("A terminal cannot show a docx. Give --output-dir.")
        self._inputs = find_inputs(given, self._folder)
        self._check_inputs()
        paths = [file.path for file in self._inputs.files]
        self._named = None
        if args.speakers_from:
            self._named = NamedSpeakers(args.speakers_from, paths, say)
        self._redacted = self._open_folder(self._folder) if self._folder else None
        names = self._named.names if self._named else []
        self._wanted = Wanted(
            formats,
            style,
            arguments.get_recorded_options(args, self._clips, names),
            dict(args.rename),
            self._glossary,
            args.overwrite,
            args.prediction,
            set(map(os.path.realpath, paths)),
        )
        self.report = Report()

        # Only a transcript may go to standard output, where vLLM and its engine log.
        self._stdout = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def _open_folder(self, folder: Path) -> RedactedFolder | None:
        folder = folder.resolve()
        for path in folder.parents if self._redactor else (folder, *folder.parents):
            if is_redacted(path):
                raise ValueError(
                    f"{os.path.relpath(path)} is for redacted copies alone. Give it "
                    "with --redact, or choose another folder."
                )
        folder.mkdir(parents=True, exist_ok=True)
        return RedactedFolder(folder, self._redactor) if self._redactor else None

    def _make_fields(self, clips: dict[str, bytes]) -> dict[str, Any]:
        fields = arguments.get_request_fields(self._args)
        if terms := self._glossary.terms:
            fields["hotwords"] = ", ".join(filter(None, [self._args.hotwords, *terms]))
        fields |= arguments.get_speaker_fields(clips)
        arguments.check_request_fields(fields)
        return fields

    def _check_inputs(self) -> None:
        args, files = self._args, self._inputs.files
        for path, error in self._inputs.doubtful:
            say(f"{os.path.relpath(path)}: passed over: {_cause(error)}")
        if not (files or self._inputs.unreadable_folders):
            raise ValueError("There is no recording or saved transcript in there.")
        flags = ("known_speakers", "speakers_from", "prediction")
        names = [*arguments.get_request_fields(args)]
        names += [name for name in flags if getattr(args, name)]
        if names and all(file.is_transcript for file in files):
            raise ValueError(
                "A saved transcript is not transcribed again, so it takes no "
                f"{', '.join(names)}."
            )
        if args.prediction and not args.prediction.is_dir():
            args.prediction.stat()
            if len(files) > 1:
                raise ValueError("With several inputs, --prediction must be a folder.")
        for old, new in args.rename:
            if old.isdecimal() and len(files) > 1:
                raise ValueError(
                    f"Speaker {old} need not be the same person in each recording, so "
                    f"--rename {old}={new} takes a single input. Name the people in "
                    "one, and give its JSON to --speakers-from for the others."
                )

    def _prediction(self, file: Input) -> str | None:
        if not (given := self._args.prediction):
            return None
        if path := find_prediction(given, file):
            return load_prediction(path)
        say(f"{os.path.relpath(file.path)}: {given} has no prediction for it.")
        return None

    def _make_order(
        self, outputs: Outputs | DirectOutput, progress: Progress
    ) -> backends.Order:
        file, recording = outputs.file, outputs.origin.describe_recording()
        identity = [str(outputs.base), recording.sha256]
        on_progress = partial(progress.update, file.path)
        return backends.Order(file.path, self._prediction(file), identity, on_progress)

    async def _transcribe(
        self,
        backend: backends.Backend,
        progress: Progress,
        outputs: Outputs | DirectOutput,
    ) -> None:
        path = outputs.file.path
        try:
            order = await asyncio.to_thread(self._make_order, outputs, progress)
            async with backend.transcribe(order) as transcript:
                transcript.recording = outputs.origin.describe_recording()
                await asyncio.to_thread(outputs.write, transcript, backend.model)
            if outputs.origin.has_changed():
                raise ValueError("It changed while it was transcribed. Run this again.")
        except backends.BackendGoneError:
            raise
        except Exception as error:
            # If the engine has gone, every further file would fail in the same way.
            await backend.check_running()
            self.report.fail(path, _cause(error))
        else:
            self.report.add(path, transcript)
            if is_incomplete(transcript):
                self.report.note_gap(path)
        progress.end(path)

    async def _transcribe_all(
        self, due: list[Outputs | DirectOutput], fields: dict[str, Any]
    ) -> None:
        args = self._args
        # A back end is slow to import, and a run needs one at most.
        module = import_module(".server" if args.url else ".engine", __package__)
        async with module.connect(args, fields) as backend:
            paths = (outputs.file.path for outputs in due)
            progress = Progress(paths, args.start or 0, args.end or math.inf)
            work = partial(self._transcribe, backend, progress)
            results = as_finished(work, due, args.max_inflight or backend.inflight)
            with exit_on_signals(), closing(progress):
                async with aclosing(results):
                    async for _ in results:
                        pass

    def _finish_without_model(self, file: Input) -> Outputs | DirectOutput | None:
        """Returns the outputs if they still need the model."""
        file.path.stat()
        outputs: Outputs | DirectOutput
        if self._redacted:
            outputs = RedactedCopy(self._redacted, file, self._wanted)
        elif self._folder:
            outputs = Outputs(self._folder, file, self._wanted)
        else:
            outputs = Printout(self._stdout, file, self._wanted, self._redactor)
        if not outputs.is_due:
            self.report.existing += 1
        elif outputs.write_saved():
            self.report.converted += 1
        else:
            return outputs
        if outputs.has_gap:
            self.report.note_gap(file.path)
        return None

    def run(self) -> None:
        self.report.passed_over = self._inputs.passed_over
        for folder_error in self._inputs.unreadable_folders:
            self.report.fail(folder_error.filename, _cause(folder_error))
        files, due = self._inputs.files, []
        if self._folder and not self._redacted:
            files = settle_stems(files, self._folder)
        for file in files:
            try:
                if outputs := self._finish_without_model(file):
                    due.append(outputs)
            except _BAD_INPUT as error:
                self.report.fail(file.path, _cause(error))
        if self._glossary.terms and len(due) < len(files):
            say("The glossary's terms count only for what is transcribed now.")
        if not due:
            return
        if self._redacted:
            say(
                "Of a recording, --redact keeps only the redacted copy, so every run "
                "transcribes it anew. To avoid that, give saved transcripts."
            )
        try:
            clips = self._named.cut_clips(self._clips) if self._named else {}
            fields = self._make_fields(self._clips | clips)
        except _BAD_INPUT as error:
            raise backends.UsageError(f"--speakers-from: {_cause(error)}") from error
        asyncio.run(self._transcribe_all(due, fields))

    def sum_up(self) -> None:
        if self._redactor:
            self._redactor.sum_up()
        try:
            leaks = self._redacted.finish() if self._redacted else {}
        except _BAD_INPUT as error:
            self.report.fail(self._folder, f"It may hold a name: {_cause(error)}")
        else:
            for path, names in leaks.items():
                self.report.fail(path, f"It still has {', '.join(names)}. Remove it.")
        self.report.sum_up()


def refuse(cause: str) -> int:
    """Say that the command itself is wrong, and give the exit status for that."""
    say(f"vllm transcribe: error: {cause}")
    return 2


def main(args: argparse.Namespace) -> int:
    """The exit status is 1 if a transcript is missing or incomplete, and 2 if the
    command itself is wrong."""
    try:
        command = _Command(args)
    except _BAD_INPUT as error:
        return refuse(_cause(error))
    try:
        command.run()
    except backends.UsageError as error:
        return refuse(str(error))
    except (*_BAD_INPUT, RuntimeError, VLLMServerError) as error:
        say(f"vllm transcribe: stopped: {_cause(error)}")
        return 1
    finally:
        command.sum_up()
    return int(bool(command.report.failed or command.report.incomplete))
