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
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq
import ray
from pyarrow.fs import FileSystem, FileType, LocalFileSystem

if TYPE_CHECKING:
    from vllm import EngineArgs

SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "duration": pa.float64(),
        "finish_reason": pa.string(),
        "gaps": pa.int32(),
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


def parse_engine_flags(flags: list[str], gpus: int) -> "EngineArgs":
    """The settings of an engine that uses exactly `gpus` GPUs, or else CPUs."""
    # Only workers import vLLM, so the driver's node needs neither it nor a GPU.
    from vllm import EngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    parser.set_defaults(
        model="microsoft/VibeVoice-ASR",
        # The processor's cache would fill with audio that never comes again.
        mm_processor_cache_gb=0,
        tensor_parallel_size=None,
        pipeline_parallel_size=None,
    )
    if gpus > 1:
        # The ranks run on this worker's GPUs, and each encodes a part of the audio.
        parser.set_defaults(
            distributed_executor_backend="mp", mm_encoder_tp_mode="data"
        )
    try:
        given = parser.parse_args(flags)
    except SystemExit:  # Ray would take it for a crash, and start again.
        raise ValueError(f"vLLM does not accept the flags {flags}.") from None
    tensor, pipeline = given.tensor_parallel_size, given.pipeline_parallel_size
    given.tensor_parallel_size, given.pipeline_parallel_size = (
        tensor or 1,
        pipeline or 1,
    )
    args = EngineArgs.from_cli_args(given)
    others = args.prefill_context_parallel_size * args.data_parallel_size
    if not tensor and (left := gpus // (others * args.pipeline_parallel_size)) > 1:
        # Tensor parallelism must divide the KV heads. A pipeline takes what is left.
        heads = args.create_model_config().get_total_num_kv_heads()
        args.tensor_parallel_size = math.gcd(left, heads)
        args.pipeline_parallel_size = pipeline or left // args.tensor_parallel_size
    used = args.tensor_parallel_size * args.pipeline_parallel_size * others
    if gpus and used != gpus:
        raise ValueError(f"--gpus-per-engine is {gpus}, but {flags} would use {used}.")
    if gpus and args.distributed_executor_backend == "ray":
        raise ValueError("The ray executor cannot use the GPUs of --gpus-per-engine.")
    return args


class Transcribe:
    """Ray makes two calls at a time, so one fetches while the other has the engine."""

    def __init__(self, flags: list[str], gpus: int, options: dict[str, Any]) -> None:
        from vllm import LLM
        from vllm.entrypoints.speech_to_text.segments.offline import OfflineTranscriber
        from vllm.utils.system_utils import set_ulimit

        set_ulimit()  # Each recording of two batches is an open file.
        llm = LLM.from_engine_args(parse_engine_flags(flags, gpus))
        self.transcriber = OfflineTranscriber(llm)
        self.options = options
        self.engine_thread = ThreadPoolExecutor(1)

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
            self.engine_thread.submit(self.fill_rows, fetched).result()
        return pa.Table.from_pylist(rows, SCHEMA)

    def fill_rows(self, fetched: dict[Any, dict[str, Any]]) -> None:
        for done in self.transcriber.transcribe_many(fetched, **self.options):
            row = fetched[done.audio]
            if done.result is None:
                row["error"] = f"{type(done.error).__name__}: {done.error}"
            else:
                row["duration"] = done.result.duration
                row["finish_reason"] = done.result.finish_reason
                row["gaps"] = len(done.result.gaps)
                row["transcript"] = done.result.format("json")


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


def is_complete(rows: pa.Table) -> pa.ChunkedArray:
    """A damaged file has a gap, although the model has left nothing out."""
    has_gap = pc.greater(rows["gaps"].fill_null(0), 0)
    return pc.and_not(pc.equal(rows["finish_reason"], "stop"), has_gap).fill_null(False)


def read_outcomes(fs: FileSystem, output: str) -> dict[str, bool]:
    """For each path in the output, whether it has a complete transcript."""
    saved = pyarrow.dataset.dataset(output, SCHEMA, filesystem=fs)
    rows = saved.to_table(columns=["path", "finish_reason", "gaps"])
    outcomes = dict(zip(rows["path"].to_pylist(), is_complete(rows).to_pylist()))
    # In a file that lacks the column `gaps`, only the transcripts show them.
    is_marked = pc.match_substring(pc.field("transcript"), "[Not transcribed ")
    marked = saved.to_table(["path"], filter=pc.field("gaps").is_null() & is_marked)
    return outcomes | dict.fromkeys(marked["path"].to_pylist(), False)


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
    # With no batch to spare, the first worker to start would take another's.
    in_hand = 2 if len(batches) > engines else 1
    # A batch stays one block, so a worker that dies has delivered all of it or none.
    ray.data.DataContext.get_current().target_max_block_size = None
    inputs = ray.data.from_items(batches, override_num_blocks=len(batches))
    results = inputs.map_batches(
        Transcribe,
        fn_constructor_args=(flags, args.gpus_per_engine, args.options),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(
            size=min(engines, len(batches)),
            max_tasks_in_flight_per_actor=in_hand,
            enable_true_multi_threading=True,
        ),
        max_concurrency=in_hand,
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
        good = is_complete(table)
        bad = pc.invert(good)
        for kind, rows in ("done", table.filter(good)), ("failed", table.filter(bad)):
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
    if bad := [path for path in paths if not outcomes.get(path)]:
        raise SystemExit(
            f"{len(bad)} of {len(paths)} recordings failed or are incomplete, such as "
            f"{bad[0]}. The output's `error`, `finish_reason` and `gaps` say why."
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
