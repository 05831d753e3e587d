# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The Ray Data example on a local cluster, with a worker and then the driver killed."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from demo.accuracy import HELD_OUT
from vllm import envs
from vllm.entrypoints.speech_to_text.segments.saved import SavedTranscript

EXAMPLE = (
    Path(__file__).parents[2] / "examples/speech_to_text/vibevoice_asr/ray_archive.py"
)
FLAGS = [
    "--engines=2",
    "--gpus-per-engine=0",
    "--batch-size=3",
    "--enforce-eager",
    "--dtype=float32",
    f"--kv-cache-memory-bytes={2**27}",
    "--gpu-memory-utilization=0.15",
]
PATIENCE_S = 600
NAMES = ["take #1.wav", "why?.wav", "50%.wav", "a%20b.wav", "a b.wav", "[é].wav"]
NAMES += ["is?x=1.wav"]
# Not `ray start`, which reports to Ray's server that usage statistics are off.
# Ray only counts the two GPUs, and the engines run on the CPU.
HEAD = """
import os, pathlib, ray, sys
context = ray.init(
    "local", num_cpus=2, num_gpus=2, object_store_memory=2**28,
    include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1],
)
pathlib.Path(sys.argv[1], "part").write_text(context.address_info["gcs_address"])
os.rename(f"{sys.argv[1]}/part", f"{sys.argv[1]}/address")
sys.stdin.read()
"""


def wait_for(condition, process=None):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert process is None or process.poll() is None, "It ended early."
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return value


class Cluster:
    def __init__(self, folder):
        # Without this file, Ray asks the clouds' metadata servers where it is, even
        # with usage statistics off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        self.id = uuid.uuid4().hex
        self.env = {
            **{k: v for k, v in os.environ.items() if not k.startswith("RAY_")},
            "TEST_CLUSTER_ID": self.id,
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            # On every system, this keeps Ray from looking for an outside address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Other tests' memory must not get a worker killed.
            "RAY_memory_monitor_refresh_ms": "0",
            # Ray's process titles would overwrite the environment, with the id.
            "SPT_NOENV": "1",
            "FSSPEC_HTTP": json.dumps({"timeout": PATIENCE_S}),
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "VLLM_CACHE_ROOT": envs.VLLM_CACHE_ROOT,
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_NO_USAGE_STATS": "1",
        }
        self.env.pop("VLLM_CPU_KVCACHE_SPACE", None)
        self.env.pop("VLLM_ENABLE_V1_MULTIPROCESSING", None)

    def python(self, *args):
        command = [sys.executable, *args]
        return subprocess.Popen(command, env=self.env, stdin=subprocess.PIPE)

    def processes(self):
        """All that the cluster and its drivers started, orphans too."""
        return [
            process
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("TEST_CLUSTER_ID") == self.id
        ]

    def engines(self):
        def is_engine(process):
            title = " ".join(process.info["cmdline"] or ())
            return title.startswith(("ray::MapWorker", "VLLM::"))

        return list(filter(is_engine, self.processes()))


@contextmanager
def local_ray():
    # Pytest's folders are too deep for the paths of Ray's sockets.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        cluster = Cluster(folder)
        # The head also ends if this process is killed, as its input then closes.
        head = cluster.python("-c", HEAD, folder)
        try:
            address = Path(folder, "address")
            wait_for(address.exists, head)
            cluster.env["RAY_ADDRESS"] = address.read_text()
            assert address.read_text().startswith("127.0.0.1:")
            yield cluster
        finally:
            while processes := cluster.processes():
                for process in processes:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            head.communicate()


@contextmanager
def held_clips():
    """A remote file system, which keeps a reader waiting until its clip is released."""
    ports = defaultdict(list)
    released = {name: threading.Event() for name in os.listdir(HELD_OUT)}

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            ports[self.path[1:]].append(self.client_address[1])
            released[self.path[1:]].wait()
            with suppress(ConnectionError):
                super().do_GET()

    handler = partial(Handler, directory=HELD_OUT)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"fsspec+http://127.0.0.1:{server.server_port}", ports, released
        finally:
            for event in released.values():
                event.set()
            server.shutdown()


def read_rows(output):
    files = output.glob("*.parquet")
    return [row for file in files for row in pq.ParquetFile(file).read().to_pylist()]


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


def read_listed(example, manifest):
    located = map(example.locate, example.read_manifest(manifest))
    return [fs.open_input_stream(path).read().decode() for fs, path in located]


@pytest.mark.parametrize("scheme", ["", "file://", "fsspec+file://"])
def test_names_count_as_they_are_written(example, tmp_path, scheme):
    (folder := tmp_path / "100% [a] #1?").mkdir()
    (folder / "again").mkdir()
    for name in NAMES:
        (folder / name).write_text(name)
        (folder / "again" / name).write_text(name)
    lines = [*NAMES, *(f"{scheme}{folder}/again/{name}" for name in NAMES)]
    (folder / "list.txt").write_text("\n".join(lines))
    assert read_listed(example, f"{scheme}{folder}/list.txt") == 2 * NAMES


def test_a_manifest_on_a_web_server_names_its_neighbours(example, tmp_path):
    for name in NAMES:
        (tmp_path / name).write_text(name)
    (tmp_path / "list.txt").write_text("\n".join(NAMES))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"fsspec+http://127.0.0.1:{server.server_port}/list.txt?signed=1"
        try:
            assert read_listed(example, url) == NAMES
        finally:
            server.shutdown()


def test_a_uri_may_have_escapes(example, tmp_path):
    (path := tmp_path / "café #1.wav").touch()
    assert example.locate(path.as_uri())[1] == str(path)


@pytest.mark.parametrize("query", ["", "?region=eu-west-1&endpoint_override=a:9000"])
def test_a_uri_keeps_its_options(example, monkeypatch, query):
    # A real S3 file system would ask the network for its region and credentials.
    stub = SimpleNamespace(from_uri=lambda uri: (urlsplit(uri), ""))
    monkeypatch.setitem(example.locate.__globals__, "FileSystem", stub)
    for name in NAMES[:-1]:
        uri, _ = example.locate(f"s3://bucket/{name}{query}")
        assert (unquote(uri.path), uri.query) == (f"/{name}", query[1:])


def run_on_saved(example, output, paths, tmp_path):
    (manifest := tmp_path / "list.txt").write_text("\n".join(paths))
    example.main(SimpleNamespace(manifest=str(manifest), output=f"file://{output}"), [])


@pytest.mark.parametrize(
    ("reason", "gaps"), [(None, None), ("repetition", 1), ("length", 0), ("stop", 1)]
)
def test_a_run_fails_while_a_listed_recording_lacks_text(
    example, tmp_path, reason, gaps
):
    rows = [{"path": "/a", "finish_reason": "stop", "gaps": 0}]
    rows += [{"path": "/b", "finish_reason": reason, "gaps": gaps}]
    (output := tmp_path / "out #1 [50%]?").mkdir()
    pq.write_table(pa.Table.from_pylist(rows, example.SCHEMA), output / "done.parquet")
    run_on_saved(example, output, ["/a"], tmp_path)
    with pytest.raises(SystemExit, match="1 of 2 recordings failed .* /b"):
        run_on_saved(example, output, ["/a", "/b"], tmp_path)


def test_stored_outputs_count_with_and_without_the_column_of_gaps(example, tmp_path):
    output = Path(__file__).with_name("ray_output")
    names = [f"/{kind}-{n}.wav" for kind in ("whole", "damaged") for n in (1, 2)]
    run_on_saved(example, output, names[:2], tmp_path)
    with pytest.raises(SystemExit, match="2 of 4 recordings failed .* /damaged-1"):
        run_on_saved(example, output, names, tmp_path)


@pytest.fixture
def parse(example, miniature):
    """The engine's settings, for a decoder with the real one's heads."""
    heads = {"num_attention_heads": 28, "num_key_value_heads": 4, "hidden_size": 3584}
    model = [
        f"--model={miniature}",
        "--hf-overrides",
        json.dumps({"text_config": heads}),
    ]
    return lambda gpus, flags: example.parse_engine_flags(model + flags.split(), gpus)


@pytest.mark.parametrize(
    ("gpus", "flags", "tensor", "pipeline"),
    [
        (0, "", 1, 1),
        (0, "-tp 2", 2, 1),
        (1, "", 1, 1),
        (2, "", 2, 1),
        (4, "", 4, 1),
        (7, "", 1, 7),
        (8, "", 4, 2),
        (2, "--tensor-parallel-size 2", 2, 1),
        (2, "-pp 2", 1, 2),
        (4, "-pp 2", 2, 2),
    ],
)
def test_an_engine_uses_all_of_its_gpus(parse, gpus, flags, tensor, pipeline):
    args = parse(gpus, flags)
    assert (args.tensor_parallel_size, args.pipeline_parallel_size) == (
        tensor,
        pipeline,
    )
    assert args.distributed_executor_backend == ("mp" if gpus > 1 else None)


@pytest.mark.parametrize(
    ("gpus", "flags", "cause"),
    [
        (1, "-tp 2", "is 1, but .* would use 2"),
        (2, "-tp 1", "is 2, but .* would use 1"),
        (4, "-tp 2", "is 4, but .* would use 2"),
        (2, "-pp 4", "is 2, but .* would use 4"),
        (7, "-pp 1", "is 7, but .* would use 1"),
        (2, "--distributed-executor-backend ray", "ray executor"),
        (1, "--no-such-flag", "does not accept"),
    ],
)
def test_flags_that_contradict_the_gpus_are_refused(parse, gpus, flags, cause):
    with pytest.raises(ValueError, match=cause):
        parse(gpus, flags)


@pytest.mark.slow_test
def test_a_worker_with_two_ranks_fetches_one_batch_beside_another(
    miniature, clips, tmp_path
):
    manifest, output = tmp_path / "manifest.txt", tmp_path / "output"
    whole = (HELD_OUT / "turns-5-long.flac").read_bytes()
    (cut_off := tmp_path / "cut.flac").write_bytes(whole[: len(whole) // 2])
    held = ["turns-1a.flac", "turns-1b.flac", "turns-1c.flac"]
    flags = [f"--manifest={manifest}", f"--output={output}", f"--model={miniature}"]
    flags += [*FLAGS, "--engines=1", "--gpus-per-engine=2", "--batch-size=1"]

    with local_ray() as cluster, held_clips() as (url, ports, released):
        first, *later = (f"{url}/{name}" for name in held)
        manifest.write_text("\n".join([first, str(cut_off), *later]))
        driver = cluster.python(EXAMPLE, *flags)

        # The second batch is transcribed while the first is being fetched. Only
        # then is a third one fetched, and the fourth has to wait for room.
        wait_for(lambda: read_rows(output) and ports[held[1]], driver)
        assert [bool(ports[name]) for name in held] == [True, True, False]
        assert [row["path"] for row in read_rows(output)] == [str(cut_off)]
        titles = [" ".join(engine.info["cmdline"]) for engine in cluster.engines()]
        assert sum("Worker_TP" in title for title in titles) == 2

        for name in held:
            released[name].set()
        assert driver.wait(PATIENCE_S) == 1
        wait_for(lambda: not cluster.engines())

    ((damaged,),) = (pq.read_table(f).to_pylist() for f in output.glob("failed-*"))
    assert (damaged["finish_reason"], damaged["gaps"]) == ("stop", 1)
    rows = [row for row in read_rows(output) if row != damaged]
    assert {row["path"]: json.loads(row["transcript"])["text"] for row in rows} == {
        f"{url}/{name}": " ".join(s.text for s in clips[Path(name).stem].segments)
        for name in held
    }


@pytest.mark.slow_test
def test_each_file_is_in_the_output_once(miniature, clips, tmp_path):
    manifest, output = tmp_path / "manifest.txt", tmp_path / "output"
    bad, missing = tmp_path / "bad.wav", tmp_path / "missing.wav"
    bad.write_text("These are notes, and no recording.")
    odd = Path(shutil.copy(HELD_OUT / "turns-1a.flac", tmp_path / "café [#1] 5%?.flac"))

    def local(name):
        return str(HELD_OUT / f"turns-{name}.flac")

    def saved():
        return sorted(row["path"] for row in read_rows(output))

    def files():
        return {file: file.read_bytes() for file in output.glob("*.parquet")}

    with local_ray() as cluster, held_clips() as (url, ports, released):

        def run(lines):
            manifest.write_text("\n".join(lines) + "\n")
            paths = f"--manifest={manifest}", f"--output={output}"
            return cluster.python(EXAMPLE, *paths, f"--model={miniature}", *FLAGS)

        first = [str(bad), str(odd), str(missing)]
        first += [local("1b"), f"{url}/turns-2a.flac", local("1c")]
        last = [local("2b"), f"{url}/turns-2c.flac", local("3a")]
        driver = run([*first, local("1b"), "", *last])

        # Kill the worker that is in the middle of the second batch.
        port = wait_for(lambda: ports["turns-2a.flac"], driver)[0]
        engines = cluster.engines()
        (worker,) = (
            engine
            for engine in engines
            if any(c.laddr.port == port for c in engine.net_connections("tcp"))
        )
        children = worker.children(recursive=True)
        assert not set(children) & set(engines)
        worker.kill()
        released["turns-2a.flac"].set()
        wait_for(lambda: not {worker, *children} & set(cluster.processes()))

        # That batch is done again. Kill the driver in the middle of the third.
        wait_for(lambda: ports["turns-2c.flac"] and len(saved()) >= len(first), driver)
        assert len(cluster.engines()) == 2
        driver.kill()
        driver.wait()
        released["turns-2c.flac"].set()
        wait_for(lambda: not cluster.engines())
        assert saved() == sorted(first)

        # The manifest has grown, and names a finished file in another way.
        (output / ".done-0.part").write_text("A write that was cut off")
        before, requests = files(), len(ports["turns-2a.flac"])
        paths = [*first, *last, local("3b")]
        assert run([*paths, odd.name, local("3b")]).wait(PATIENCE_S) == 1
        assert saved() == sorted(paths)
        assert before.items() < files().items()
        assert len(ports["turns-2a.flac"]) == requests
        wait_for(lambda: not cluster.engines())

        before = files()
        assert run(paths).wait(PATIENCE_S) == 1
        assert files() == before

    rows = {row["path"]: row for row in pq.read_table(output).to_pylist()}
    failed = [row for f in output.glob("failed-*") for row in pq.read_table(f)["path"]]
    assert sorted(map(str, failed)) == [str(bad), str(missing)]
    assert "No such file" in rows[str(missing)]["error"]
    assert "audio" in rows[str(bad)]["error"]
    for path in bad, missing:
        assert rows.pop(str(path))["transcript"] is None
    for path, row in rows.items():
        clip = clips["turns-1a" if path == str(odd) else Path(path).stem]
        samples, rate = clip.samples()
        assert (row["error"], row["finish_reason"]) == (None, "stop")
        assert row["duration"] == pytest.approx(len(samples) / rate, abs=0.01)
        transcript = SavedTranscript.from_dict(json.loads(row["transcript"]))
        assert transcript.text == " ".join(s.text for s in clip.segments)
        assert " --> " in transcript.format("srt")
