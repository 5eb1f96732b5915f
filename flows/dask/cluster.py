"""Where shards are extracted: in this process, on a Dask worker for each GPU, or on a scheduler's workers."""

import logging
import os
import pickle
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from acp_retrieval.errors import UserError
from acp_retrieval.flows.errors import explain
from acp_retrieval.pipeline.devices import working_gpus
from acp_retrieval.pipeline.engine.host import Host

if TYPE_CHECKING:
    from distributed import Client, Future

    from acp_retrieval.pipeline.engine.shards import Shard, ShardResult
    from acp_retrieval.pipeline.plan import Plan


CONNECT_SECONDS = 10
START_SECONDS = 120

WORKER_WAIT_VARIABLE = "ACP_WORKER_WAIT_SECONDS"
WORKER_WAIT_SECONDS = 60

_RESUME = "Finished shards are kept, so the same command carries on."
_one_shard_at_a_time = threading.Lock()


def connect(address: str) -> Client:
    from distributed import Client

    _hush_dask()
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError, ValueError, AssertionError:
        raise UserError(
            f"`scheduler`: no Dask scheduler answers at {address}. Give the address that `dask scheduler` "
            "prints, such as tcp://127.0.0.1:8786, or remove the key to extract on this machine."
        ) from None


def start_gpu_workers(gpus: Sequence[str], resources: ExitStack) -> Client:
    """A private cluster on the loopback address, in which each worker sees one GPU."""
    from distributed import Client, LocalCluster

    from acp_retrieval.flows.prefect.server import LOOPBACK
    from acp_retrieval.flows.supervised_process import supervised

    _hush_dask()
    cluster = resources.enter_context(
        LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
        )
    )
    log = resources.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
    arguments = ["worker", cluster.scheduler_address, "--nthreads", "1", "--memory-limit", "0"]
    arguments += ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    # Programs, not LocalCluster's own workers: those re-import a caller's script, and survive `kill -9`.
    for gpu in gpus:
        resources.enter_context(supervised("dask", arguments, {"CUDA_VISIBLE_DEVICES": gpu}, log, 1))
    client = resources.enter_context(Client(cluster, set_as_default=False))
    try:
        client.wait_for_workers(len(gpus), timeout=START_SECONDS)
    except TimeoutError:
        log.seek(0)
        raise UserError(
            f"The GPU workers did not start:\n{log.read()[-1000:]}\n"
            "Set CUDA_VISIBLE_DEVICES to one device to run without them."
        ) from None
    return client


def _hush_dask() -> None:
    # It logs a traceback for each event that we already explain or recover from.
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("distributed", "tornado"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)


class ShardRunner:
    """A `Host.run_shards`. It connects at the first shard, and keeps its workers until `resources` close."""

    def __init__(self, plan: Plan, say: Callable[[str], None], resources: ExitStack) -> None:
        self._plan, self._say, self._resources = plan, say, resources
        self._client: Client | None = None

    def __call__(self, shards: Sequence[Shard], tick: Callable[[float], None]) -> Iterator[ShardResult]:
        if self._client is None and shards:
            if self._plan.scheduler:
                self._client = self._resources.enter_context(connect(self._plan.scheduler))
            elif len(shards) > 1 and len(gpus := working_gpus(self._plan)) > 1:
                self._say(f"Starting a worker on each of {len(gpus)} GPUs.")
                self._client = start_gpu_workers(gpus, self._resources)
        if self._client is None:
            return Host().run_shards(shards, tick)
        return self._run_on_workers(self._client, shards, tick)

    def _run_on_workers(
        self, client: Client, shards: Sequence[Shard], tick: Callable[[float], None]
    ) -> Iterator[ShardResult]:
        plan = self._plan
        plan.store.mkdir(parents=True, exist_ok=True)
        folders = (
            folder.root for each in (plan.source, plan.target) if each for folder in each.collections.values()
        )
        media = [folder for folder in folders if folder.exists()]  # an offline one has no work
        requests = [pickle.dumps((shard, [plan.store, *media])) for shard in shards]
        finished: SimpleQueue[Future] = SimpleQueue()
        pending = {}
        try:
            futures = client.map(answer, requests, key="extract-shard", pure=False)
            pending = dict(zip(futures, shards, strict=True))
            for future in futures:
                future.add_done_callback(finished.put)
            while pending:
                future = self._next(client, finished)
                result = _unpack(future)
                tick(pending.pop(future).cost)
                yield result
        finally:
            if pending and client.status == "running":
                with suppress(OSError):
                    client.cancel(list(pending))

    def _next(self, client: Client, finished: SimpleQueue[Future]) -> Future:
        """The next shard to finish. Dask itself would wait for ever on a cluster with no workers."""
        patience = _worker_wait_seconds()
        alone_since = None
        while True:
            with suppress(Empty):
                return finished.get(timeout=1)
            address = self._plan.scheduler or "this machine"
            try:
                workers = client.nthreads() if client.status == "running" else None
            except OSError:
                workers = None
            if workers is None:
                raise UserError(f"Lost the Dask scheduler at {address}. {_RESUME}")
            if workers:
                alone_since = None
            elif alone_since is None:
                alone_since = time.monotonic()
                self._say(f"The Dask scheduler at {address} has no workers. Waiting up to {patience:g} s.")
            elif time.monotonic() - alone_since > patience:
                raise UserError(
                    f"The Dask scheduler at {address} has had no workers for {patience:g} s. Start one with "
                    f"`dask worker ADDRESS --nthreads 1`, or set {WORKER_WAIT_VARIABLE} to wait longer."
                )


def answer(request: bytes) -> bytes:
    """A worker's side of a task. Features go to the store, and only counts and failures come back."""
    from acp_retrieval.pipeline.engine.shards import extract_shard

    try:
        shard, folders = pickle.loads(request)
        _require_shared(folders)
        with _one_shard_at_a_time:  # a worker's threads share its networks
            return pickle.dumps(extract_shard(shard))
    except UserError as error:
        return pickle.dumps(error)
    except Exception as error:
        message = explain(error)
        return pickle.dumps(UserError(message) if message else RuntimeError(traceback.format_exc()))


def _require_shared(folders: Sequence[Path]) -> None:
    for folder in folders:
        if not folder.exists():
            raise UserError(
                f"The Dask worker on {os.uname().nodename} cannot see {folder}. The media and the store must "
                "be on a file system that every worker mounts at the same path."
            )


def _unpack(future: Future) -> ShardResult:
    from distributed import KilledWorker

    try:
        reply = future.result()
    except KilledWorker:
        raise UserError(
            "Dask workers kept dying on one shard, which usually means too little memory. Give each at least "
            f"4 GB, and start them with `--memory-limit 0`. {_RESUME}"
        ) from None
    except Exception as error:  # `answer` returns its own errors, so this one is the cluster's
        raise UserError(
            f"The Dask cluster could not run a shard ({type(error).__name__}: {str(error).strip()}). "
            "Check that its scheduler is up, and that it and the workers have this version of acp-retrieval."
        ) from None
    result = pickle.loads(reply)
    if isinstance(result, Exception):
        raise result
    return result


def _worker_wait_seconds() -> float:
    try:
        return float(os.environ.get(WORKER_WAIT_VARIABLE, WORKER_WAIT_SECONDS))
    except ValueError:
        raise UserError(f"Set {WORKER_WAIT_VARIABLE} to a number of seconds.") from None
