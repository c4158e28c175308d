import json
import signal
from pathlib import Path

import pytest

distributed = pytest.importorskip("distributed", reason="no Dask: install the `cluster` extra")

POINT = """
import os, pathlib, time
import numpy as np
from speakerlab.evaluation.metrics import eer

if x == 2 and os.path.exists("hang"):
    pathlib.Path("hang").write_text(f"{os.getpid()} {os.getppid()}")
    os.rename("hang", "pids")
    time.sleep(600)
random = np.random.default_rng(x)
record({}, speech, eer=eer(random.normal(x, 1, 500), random.normal(0, 1, 5000)), parent=os.getppid())
"""
EXPERIMENT = """
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.evaluation.protocols import run_experiment

corpus = synthetic_corpus(9, ["25", "19"], 6)
record({}, corpus, total=float(run_experiment(corpus, "gmm-ubm").trials()["score"].clip(-99).sum()))
"""


@pytest.fixture
def dask_cluster(workspace):
    """Start a scheduler on loopback with two workers, and return its address and their processes."""
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    workspace.start_module("dask", "scheduler", *local, "--port", 0, "--scheduler-file", "scheduler.json")
    workspace.wait_until(lambda: Path("scheduler.json").exists() and Path("scheduler.json").read_text().endswith("}"))
    address = json.loads(Path("scheduler.json").read_text())["address"]
    options = ["--nthreads", 1, "--no-nanny", "--local-directory", "dask"]
    workers = [workspace.start_module("dask", "worker", address, *local, *options) for _ in range(2)]
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
    return address, workers


def test_a_sweep_that_loses_a_worker_gives_the_local_figures(workspace, dask_cluster):
    address, workers = dask_cluster
    workspace.write_notebook("toy", "x = 0", POINT)
    grid = workspace.write_grid("notebook: toy\ngrid:\n  x: [1, 2, 3, 4]")
    assert workspace.invoke_cli("sweep", grid, "--out", "local").exit_code == 0

    Path("hang").touch()
    sweep = workspace.start_module("speakerlab", "sweep", grid, "--out", "remote", "--scheduler", address)
    workspace.wait_until(Path("pids").exists)
    kernel_pid, worker = map(int, Path("pids").read_text().split())
    (killed_worker,) = [process for process in workers if process.pid == worker]
    killed_worker.kill()
    assert sweep.wait(180) == 0
    workspace.wait_for_exit(kernel_pid)

    local, remote = workspace.read_rows("local"), workspace.read_rows("remote")
    assert [(row["x"], row["eer"]) for row in remote] == [(row["x"], row["eer"]) for row in local]
    assert len({row["eer"] for row in remote}) == 4
    assert {int(row["parent"]) for row in remote} <= {process.pid for process in workers}
    assert int(remote[1]["parent"]) != killed_worker.pid


def test_one_experiment_runs_on_the_workers(workspace, dask_cluster, monkeypatch):
    address, _ = dask_cluster
    workspace.write_notebook("toy", "", EXPERIMENT)
    with distributed.Client(address, set_as_default=False) as client:
        for out, options in (("local", []), ("remote", ["--scheduler", address])):
            monkeypatch.setenv("SPEAKERLAB_CACHE", str(Path(f"cache-{out}").absolute()))
            assert workspace.invoke_cli("run", "toy", "--out", out, *options).exit_code == 0
            task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
            assert any(task_counts.values()) == bool(options)
    assert workspace.read_rows("remote")[0]["total"] == workspace.read_rows("local")[0]["total"]


def test_a_stopped_sweep_kills_its_kernels_on_the_workers(workspace, dask_cluster):
    workspace.write_notebook("toy", "x = 0", POINT)
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        Path("hang").touch()
        sweep = workspace.start_module(
            "speakerlab",
            "sweep",
            workspace.write_grid("notebook: toy\ngrid:\n  x: [2]"),
            "--scheduler",
            dask_cluster[0],
        )
        workspace.wait_until(Path("pids").exists)
        sweep.send_signal(signal_number)
        workspace.wait_for_exit(int(Path("pids").read_text().split()[0]))
        sweep.wait(60)
        Path("pids").unlink()
    assert all(worker.poll() is None for worker in dask_cluster[1])
