# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Transcribe an archive on a Ray cluster, with an engine for each GPU.

    pip install 'ray[data]'
    python ray_archive.py --manifest paths.txt --output s3://bucket/transcripts

Other flags go to vLLM's engine. A second run does only what the output lacks.
The exit status is 1 while a recording of the manifest has failed or is incomplete.
"""

import json
import math
import os
import shutil
import tempfile
import uuid
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import ray
from pyarrow.fs import FileSystem, FileType, LocalFileSystem

SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "duration": pa.float64(),
        "finish_reason": pa.string(),
        "transcript": pa.large_string(),
        "error": pa.string(),
    }
)


def locate(path: str) -> tuple[FileSystem, str]:
    """Names count as they are written, with any `#`, `?`, `%` or `[` in them."""
    scheme, is_uri, rest = path.partition("://")
    if not is_uri:
        return LocalFileSystem(), os.path.abspath(path)
    if scheme == "hf" or scheme.startswith("fsspec+"):  # PyArrow does not parse these.
        return FileSystem.from_uri(path)
    # PyArrow takes a file system's options from a query, such as `?region=eu-west-1`.
    head, mark, query = rest.rpartition("?")
    option, has_value, _ = query.partition("=")
    if scheme == "file" or not (mark and has_value and option.isidentifier()):
        head, mark, query = rest, "", ""
    host, slash, key = head.partition("/")
    fs, name = FileSystem.from_uri(f"{scheme}://{host}{slash}{quote(key)}{mark}{query}")

    def exists(name: str) -> bool:
        return fs.get_file_info(name).type != FileType.NotFound

    # A program may have written the URI, with escapes such as `%20`.
    if (decoded := unquote(name)) != name and not exists(name) and exists(decoded):
        return fs, decoded
    return fs, name


class Transcribe:
    def __init__(self, flags: list[str], options: dict[str, Any]) -> None:
        # Only workers import vLLM, so the driver's node needs neither it nor a GPU.
        from vllm import LLM, EngineArgs
        from vllm.entrypoints.speech_to_text.segments.offline import OfflineTranscriber
        from vllm.utils.argparse_utils import FlexibleArgumentParser

        parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
        parser.set_defaults(model="microsoft/VibeVoice-ASR")
        try:
            args = EngineArgs.from_cli_args(parser.parse_args(flags))
        except SystemExit:  # Ray would take it for a crash, and start again.
            raise ValueError(f"vLLM does not accept the flags {flags}.") from None
        self.transcriber = OfflineTranscriber(LLM.from_engine_args(args))
        self.options = options

    def __call__(self, batch: pa.Table) -> pa.Table:
        rows: list[dict[str, Any]] = [{"path": p} for p in batch["paths"][0].as_py()]
        fetched = {}
        with ExitStack() as stack:
            for row in rows:
                # Decoders seek, so they get a local copy. No crash leaves it behind.
                file: Any = stack.enter_context(tempfile.TemporaryFile())
                try:
                    fs, path = locate(row["path"])
                    file.raw.name = path
                    with fs.open_input_stream(path, compression=None) as source:
                        shutil.copyfileobj(source, file, 2**24)
                    file.seek(0)
                    fetched[file] = row
                except Exception as error:  # Each file system has errors of its own.
                    row["error"] = f"{type(error).__name__}: {error}"
                    file.raw.close()  # If it filled the disk, the next may still fit.
            for done in self.transcriber.transcribe_many(fetched, **self.options):
                row = fetched[done.audio]
                if done.result is None:
                    row["error"] = f"{type(done.error).__name__}: {done.error}"
                else:
                    row["duration"] = done.result.duration
                    row["finish_reason"] = done.result.finish_reason
                    row["transcript"] = done.result.format("json")
        return pa.Table.from_pylist(rows, SCHEMA)


def read_manifest(manifest: str) -> list[str]:
    fs, path = locate(manifest)
    with fs.open_input_stream(path) as file:
        lines = filter(None, file.read().decode("utf-8-sig").splitlines())
    folder = os.path.dirname(manifest if "://" in manifest else path)
    # A web server gets a URL, in which these characters would mean something else.
    reserved = "#?%" if manifest.startswith("fsspec+http") else ""
    escapes = {ord(character): quote(character) for character in reserved}
    paths = (
        line if "://" in line else os.path.join(folder, line.translate(escapes))
        for line in lines
    )
    return list(dict.fromkeys(paths))


def read_outcomes(fs: FileSystem, output: str) -> dict[str, str | None]:
    """The `finish_reason` of each path in the output. It is None after an error."""
    saved = pyarrow.dataset.dataset(output, SCHEMA, filesystem=fs)
    columns = saved.to_table(columns=["path", "finish_reason"]).to_pydict()
    return dict(zip(columns["path"], columns["finish_reason"]))


def transcribe(
    todo: list[str], fs: FileSystem, output: str, args: Namespace, flags: list[str]
) -> None:
    ray.init()
    gpus = ray.cluster_resources().get("GPU", 0)
    engines = args.engines or int(gpus and gpus // (args.gpus_per_engine or 1))
    if not engines:
        raise SystemExit("The cluster has too few GPUs. To wait, give --engines.")
    size = min(args.batch_size, math.ceil(len(todo) / engines))
    batches = [{"paths": todo[i : i + size]} for i in range(0, len(todo), size)]
    # A batch stays one block, so a worker that dies has delivered all of it or none.
    ray.data.DataContext.get_current().target_max_block_size = None
    inputs = ray.data.from_items(batches, override_num_blocks=len(batches))
    results = inputs.map_batches(
        Transcribe,
        fn_constructor_args=(flags, args.options),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(
            size=min(engines, len(batches)), max_tasks_in_flight_per_actor=1
        ),
        num_gpus=args.gpus_per_engine,
        max_task_retries=30,
        # The engine runs in the worker's own process, and so ends with it.
        runtime_env={"env_vars": {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}},
    )
    # Only the driver writes, so workers that outlive it add nothing.
    table: pa.Table
    for table in results.iter_batches(
        batch_size=None, batch_format="pyarrow", prefetch_batches=0
    ):
        good = pyarrow.dataset.field("error").is_null()
        for kind, rows in ("done", table.filter(good)), ("failed", table.filter(~good)):
            if len(rows):
                name = f"{kind}-{uuid.uuid4().hex}"
                partial = f"{output}/.{name}.part"
                pq.write_table(rows, partial, filesystem=fs, compression="zstd")
                fs.move(partial, f"{output}/{name}.parquet")


def main(args: Namespace, flags: list[str]) -> None:
    paths = read_manifest(args.manifest)
    # The output is its own checkpoint, so the two cannot disagree after a crash.
    fs, output = locate(args.output)
    fs.create_dir(output)
    outcomes = read_outcomes(fs, output)
    todo = [path for path in paths if path not in outcomes]
    print(f"{len(todo)} of {len(paths)} recordings are left to do.", flush=True)
    if todo:
        transcribe(todo, fs, output, args, flags)
        outcomes = read_outcomes(fs, output)
    if bad := [path for path in paths if outcomes.get(path) != "stop"]:
        raise SystemExit(
            f"{len(bad)} of {len(paths)} recordings failed or are incomplete, such as "
            f"{bad[0]}. The output's `error` and `finish_reason` say why."
        )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--manifest", required=True, help="a text file with a path or URI on each line")
    add("--output", required=True, help="a folder or URI for the Parquet files")
    add("--options", type=json.loads, default={}, help="transcription options, as JSON")
    add("--batch-size", type=int, default=64, help="recordings that are saved together")
    add("--engines", type=int, help="by default, as many as the GPUs allow")
    add("--gpus-per-engine", type=int, default=1, help="0 runs on CPUs")
    main(*parser.parse_known_args())
