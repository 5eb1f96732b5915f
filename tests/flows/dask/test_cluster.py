"""Extraction on a real Dask scheduler, with workers that are programs of their own."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import h5py
import numpy as np
import psutil
import pytest

import acp_retrieval
from acp_retrieval.errors import UserError
from acp_retrieval.flows.dask import cluster
from acp_retrieval.flows.prefect.server import LOOPBACK, free_port
from acp_retrieval.flows.session import open_session
from acp_retrieval.pipeline import devices
from acp_retrieval.pipeline.workflow import extract, open_run
from benchmarks.faults import MARK, leftovers
from tests.flows.programs import add_own_packages, eventually
from tests.gpus import NO_KERNELS, pretend_cards
from tests.projects import EXPERT

QUIET = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]


@contextmanager
def dask(*arguments, folder=None):
    # `-m` puts the folder first on the path, as it does for the workers that dask-jobqueue starts.
    command = [sys.executable, "-m", "dask", *arguments, *QUIET]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def scheduler():
    from distributed import Client

    port = free_port()
    with dask("scheduler", "--port", str(port)), Client(f"tcp://{LOOPBACK}:{port}", timeout=120) as client:
        yield client


def extract_on(project, address):
    config = project.plan(f"scheduler={address}")
    with open_session() as session, open_run(config, session.host(config)) as run:
        extract(run)
    return run.results


def features(project):
    acp_retrieval.export(project.path, project.folder / "out.h5")
    with h5py.File(project.folder / "out.h5") as file:
        return np.concatenate([file[side][EXPERT][()] for side in ("source", "target")])


def test_an_unreachable_scheduler_is_named(project, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    for address in (f"tcp://{LOOPBACK}:{free_port()}", f"http://{LOOPBACK}:{free_port()}/status"):
        with pytest.raises(UserError, match=f"no Dask scheduler answers at {address}"):
            extract_on(project, address)


def test_a_scheduler_with_no_workers_is_waited_for_and_then_named(project, scheduler, monkeypatch, capsys):
    monkeypatch.setenv(cluster.WORKER_WAIT_VARIABLE, "0")
    with pytest.raises(UserError, match="no workers"):
        extract_on(project, scheduler.scheduler.address)
    assert "Waiting" in capsys.readouterr().err


def test_features_equal_the_local_ones_when_a_worker_is_killed_mid_shard(
    project, finished_once, tmp_path, scheduler, monkeypatch
):
    monkeypatch.setattr("acp_retrieval.pipeline.engine.shards.SHARD_GFLOPS", 20)
    add_own_packages(project.folder)
    (project.folder / "target" / "broken.jpg").write_text("not a picture")
    address = scheduler.scheduler.address
    worker = ("worker", address, "--nthreads", "1", "--no-nanny", "--memory-limit", "0")
    with (
        ThreadPoolExecutor(1) as pool,
        dask(*worker, folder=project.folder) as doomed,
        dask(*worker, folder=project.folder),
    ):
        scheduler.wait_for_workers(2, timeout=120)
        running = pool.submit(extract_on, project, address)

        def decoding():
            with suppress(psutil.NoSuchProcess):  # importing torch starts short-lived children too
                return "decoding" in str([child.cmdline() for child in psutil.Process(doomed.pid).children()])

        eventually(lambda: running.done() or decoding())
        assert not running.done(), running.exception()
        doomed.kill()
        results = running.result()
    assert [(result.computed, len(result.failures)) for result in results[1:3]] == [(12, 1), (24, 0)]
    np.testing.assert_allclose(features(project), features(finished_once.copy(tmp_path / "local")), atol=1e-5)


def test_a_worker_that_cannot_see_the_store_says_so(tmp_path):
    error = pickle.loads(cluster.answer(pickle.dumps((None, [tmp_path / "store"]))))
    assert isinstance(error, UserError)
    assert f"cannot see {tmp_path / 'store'}" in str(error)


def test_each_gpu_that_works_gets_a_worker_that_sees_it_alone(tmp_path, project, monkeypatch, untried):
    monkeypatch.setenv(MARK, str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4,5")
    pretend_cards(monkeypatch, None, NO_KERNELS, None)
    assert devices.working_gpus(project.plan("device=cpu")) == []
    with ExitStack() as resources:
        client = cluster.start_gpu_workers(devices.working_gpus(project.plan()), resources)
        assert sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["3", "5"]
    assert leftovers(str(tmp_path)) == []
