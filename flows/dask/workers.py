"""Getting hold of Dask workers: through a scheduler's address, or by starting one for each local GPU."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from acp_retrieval.pipeline.errors import UserError

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 10
START_SECONDS = 120


def connect(address: str) -> Client:
    from distributed import Client

    _hush_dask()
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, AssertionError):
        raise UserError(
            f"`scheduler`: no Dask scheduler answers at {address}. Give the address that `dask scheduler` "
            "prints, such as tcp://127.0.0.1:8786, or remove the key to extract on this machine."
        ) from None


def start_gpu_workers(gpus: Sequence[str], resources: ExitStack) -> Client:
    """A private cluster on the loopback address, in which each worker sees one GPU."""
    from distributed import Client, LocalCluster

    from acp_retrieval.flows.prefect.server import LOOPBACK
    from acp_retrieval.flows.tether import tethered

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
        resources.enter_context(tethered("dask", arguments, {"CUDA_VISIBLE_DEVICES": gpu}, log, 1))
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
