# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The command's steps: find what is missing, transcribe that, and write it."""

import argparse
import asyncio
import math
import os
import sys
from contextlib import aclosing, closing
from functools import partial
from pathlib import Path

import openai
from vllm.exceptions import VLLMClientError, VLLMServerError

from vllm.entrypoints.launchers.utils.signals import exit_on_signals

from ..segments.formats.cues import CueStyle
from ..segments.pipeline.bounded import as_finished
from ..segments.saved import SavedTranscript, write_whole
from ..segments.server.request import get_options
from . import arguments, backends
from .inputs import Input, find_inputs, is_transcript, read_list
from .predictions import find_prediction, load_prediction
from .progress import Progress, Report, say

_BAD_INPUT = (OSError, ValueError, VLLMClientError)


def _cause(error: Exception) -> str:
    if isinstance(error, openai.APIError) and isinstance(error.body, dict):
        return str(error.body.get("message", error))
    if isinstance(error, OSError) and error.strerror:
        return (
            f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        )
    return str(error) or type(error).__name__


class _Command:
    def __init__(self, args: argparse.Namespace) -> None:
        """Refuses flags that make no sense, before any model is loaded."""
        self._args = args
        self._fields = arguments.get_request_fields(args)
        self._style = arguments.get_style(args)
        CueStyle(**self._style)
        get_options(backends.make_request(self._fields), {})
        if args.url and (flags := arguments.get_engine_flags(args)):
            raise ValueError(f"With --url, give these to the server: {' '.join(flags)}")
        if args.max_inflight is not None and args.max_inflight < 1:
            raise ValueError("--max-inflight must be at least 1.")

        given = args.inputs + (read_list(args.files_from) if args.files_from else [])
        if not given:
            raise ValueError("Give a recording, a folder or a saved transcript.")
        # JSON is written first, since the other formats can be made from it.
        self._formats = sorted(set(args.formats), key=lambda format: format != "json")
        self._folder = args.output_dir and Path(os.path.abspath(args.output_dir))
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
        elif len(given) > 1 or given[0].is_dir() or len(self._formats) > 1:
            raise ValueError("Several files or formats need --output-dir.")
        self._inputs = find_inputs(given, self._folder)
        if not (self._inputs.files or self._inputs.unreadable_folders):
            raise ValueError("There is no recording or saved transcript in there.")
        names = ", ".join([*self._fields, *["prediction"] * bool(args.prediction)])
        if names and all(file.is_transcript for file in self._inputs.files):
            raise ValueError(
                f"A saved transcript is not transcribed again, so it takes no {names}."
            )
        if args.prediction and not args.prediction.is_dir():
            args.prediction.stat()
            if len(self._inputs.files) > 1:
                raise ValueError("With several inputs, --prediction must be a folder.")
        self._input_paths = {os.path.realpath(file.path) for file in self._inputs.files}
        self.report = Report()

        # Only a transcript may go to standard output, where vLLM and its engine log.
        self._stdout = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def _target(self, file: Input, format: str) -> Path:
        return self._folder / f"{file.stem}.{format}"

    def _is_missing(self, file: Input, format: str) -> bool:
        if not self._folder:
            return True
        target = self._target(file, format)
        if self._args.overwrite and os.path.realpath(target) in self._input_paths:
            raise ValueError(
                f"Its {format} would replace an input. Choose another folder."
            )
        return self._args.overwrite or not os.path.lexists(target)

    def _write(self, file: Input, transcript: SavedTranscript) -> None:
        for format in self._formats:
            if not self._folder:
                self._stdout.write(transcript.format(format, **self._style).encode())
                self._stdout.flush()
            elif self._is_missing(file, format):
                text = transcript.format(format, **self._style)
                write_whole(self._target(file, format), text)

    def _renamed(self, file: Input, transcript: SavedTranscript) -> SavedTranscript:
        names = dict(self._args.rename)
        for name in names.keys() - transcript.speakers:
            say(f"{os.path.relpath(file.path)}: there is no speaker {name} to rename.")
            del names[name]
        return transcript.rename(names)

    def _saved_earlier(self, file: Input) -> SavedTranscript | None:
        if not self._folder or self._args.overwrite:
            return None
        path = self._target(file, "json")
        if not (path.is_file() and ("json" in self._formats or is_transcript(path))):
            return None
        try:
            return SavedTranscript.load(path)
        except ValueError as error:
            raise ValueError(f"{os.path.relpath(path)}: {error}") from error

    def _finish_without_model(self, file: Input) -> bool:
        """Whether nothing was missing, or a saved transcript could supply it."""
        missing = [format for format in self._formats if self._is_missing(file, format)]
        file.path.stat()
        if not missing:
            self.report.existing += 1
            return True
        if file.is_transcript:
            self._write(file, self._renamed(file, SavedTranscript.load(file.path)))
        elif saved := self._saved_earlier(file):
            # The run that saved it has also renamed its speakers.
            self._write(file, saved)
        else:
            return False
        self.report.converted += 1
        return True

    def _prediction(self, file: Input) -> str | None:
        if not (given := self._args.prediction):
            return None
        if path := find_prediction(given, file):
            return load_prediction(path)
        say(f"{os.path.relpath(file.path)}: {given} has no prediction for it.")
        return None

    async def _transcribe(
        self, backend: backends.Backend, progress: Progress, file: Input
    ) -> None:
        try:
            prediction = await asyncio.to_thread(self._prediction, file)
            transcript = await backend.transcribe(
                file.path, prediction, partial(progress.update, file.path)
            )
            await asyncio.to_thread(self._write, file, self._renamed(file, transcript))
        except Exception as error:
            # If the engine has gone, every further file would fail in the same way.
            await backend.check_running()
            self.report.fail(file.path, _cause(error))
        else:
            self.report.add(file.path, transcript)
        progress.end(file.path)

    async def _transcribe_all(self, files: list[Input]) -> None:
        args = self._args
        if not args.url:
            say("Starting the engine. --log-level INFO shows what it is doing.")
        connect = backends.server if args.url else backends.own_engine
        async with connect(args, self._fields) as backend:
            paths = (file.path for file in files)
            progress = Progress(paths, args.start or 0, args.end or math.inf)
            work = partial(self._transcribe, backend, progress)
            results = as_finished(work, files, args.max_inflight or backend.inflight)
            with exit_on_signals(), closing(progress):
                async with aclosing(results):
                    async for _ in results:
                        pass

    def run(self) -> None:
        self.report.passed_over = self._inputs.passed_over
        for folder_error in self._inputs.unreadable_folders:
            self.report.fail(folder_error.filename, _cause(folder_error))
        recordings = []
        for file in self._inputs.files:
            try:
                if not self._finish_without_model(file):
                    recordings.append(file)
            except _BAD_INPUT as error:
                self.report.fail(file.path, _cause(error))
        if recordings:
            asyncio.run(self._transcribe_all(recordings))


def main(args: argparse.Namespace) -> int:
    """The exit status is 1 if a transcript is missing or incomplete, and 2 if the
    command itself is wrong."""
    try:
        command = _Command(args)
    except _BAD_INPUT as error:
        print(f"vllm transcribe: error: {_cause(error)}", file=sys.stderr)
        return 2
    try:
        command.run()
    except (*_BAD_INPUT, RuntimeError, VLLMServerError, openai.APIError) as error:
        say(f"vllm transcribe: stopped: {_cause(error)}")
        return 1
    finally:
        command.report.sum_up()
    return int(bool(command.report.failed or command.report.incomplete))
