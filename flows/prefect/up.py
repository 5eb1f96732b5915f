"""`acp up`: a local Prefect server and worker with this folder's deployments, until it is told to stop."""

import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from acp_retrieval.errors import UserError
from acp_retrieval.flows.cli.terminal import note
from acp_retrieval.flows.prefect.deployments import POOL, PREFECT_FILE, project_file
from acp_retrieval.flows.prefect.names import EXTRACT_FLOW, TRAIN_FLOW
from acp_retrieval.flows.prefect.server import (
    LOOPBACK,
    api_url,
    is_local,
    is_up,
    keep_prefect_private,
    own_server,
)
from acp_retrieval.flows.supervised_process import supervised

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient

DEFAULT_PORT = 4200

_WORKER_START_SECONDS = 30
_SERVER = {"PREFECT_SERVER_UI_API_URL": "/api"}
_WORKER = ["worker", "start", "--pool", POOL, "--type", "process", "--install-policy", "never"]


def up(port: int | None) -> None:
    if not Path(PREFECT_FILE).is_file():
        raise UserError("There is no prefect.yaml in this folder. Run `acp init` to write one.")
    keep_prefect_private()
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    configured = PREFECT_API_URL.value() or ""
    configured_port = urlsplit(configured).port if is_local(configured) else None
    port = port or configured_port or DEFAULT_PORT
    url = api_url(port)
    settings = {"PREFECT_API_URL": url, "PREFECT_WORKER_QUERY_SECONDS": "1", "PREFECT_CLI_PROMPT": "0"}
    stop = threading.Event()
    with ExitStack() as stack:
        programs = {}
        if is_up(url):
            note(f"Using the Prefect server that is already at {url}.")
        else:
            _require_free(port)
            note("Starting a Prefect server and a worker.")
            programs["server"] = stack.enter_context(own_server(port, _SERVER, ["prefect.workers.process"]))
        stack.enter_context(temporary_settings({PREFECT_API_URL: url}, {PREFECT_CLIENT_MAX_RETRIES: 1}))
        client = stack.enter_context(get_client(sync_client=True))
        from acp_retrieval.flows.prefect.other_runs import close_dead_runs, is_polled

        _create_pool(client)
        # Another's server may have workers on other machines.
        close_dead_runs(client, own_workers="server" in programs)
        stack.callback(close_dead_runs, client, own_workers="server" in programs)
        # Deployed first, so that the worker cannot start a run of a schedule that has left the file.
        with project_file(client, Path.cwd()) as project:
            _deploy(project.path, settings)
        queues, began = sorted(project.queues or ["default"]), datetime.now(UTC)
        worker = [*_WORKER, *(f"--work-queue={queue}" for queue in queues)]
        programs["worker"] = stack.enter_context(supervised("prefect", worker, settings, sys.stderr, 4))
        for _ in range(_WORKER_START_SECONDS * 10):  # a paused queue is never polled
            if any(
                is_polled(queue, began) for queue in client.read_work_queues(POOL) if queue.name in queues
            ):
                break
            _require_running(programs)
            time.sleep(0.1)
        for number in (signal.SIGINT, signal.SIGTERM):  # from here on, being stopped is the normal end
            signal.signal(number, lambda *_: stop.set())
        export = [] if port == configured_port else [f"export PREFECT_API_URL={url}"]
        commands = [*export, f"prefect deployment run {EXTRACT_FLOW}", f"prefect run {TRAIN_FLOW}"]
        ready = f"Ready. Prefect's UI is at http://{LOOPBACK}:{port}. Ctrl-C stops it all."
        print("\n  ".join([f"{ready}\nIn another terminal, in this folder:", *commands]), flush=True)
        while not stop.wait(0.2):
            _require_running(programs)
    note("Stopped.")


def _require_running(programs: dict[str, subprocess.Popen[bytes]]) -> None:
    for name, program in programs.items():
        if program.poll() is not None:
            raise UserError(f"The Prefect {name} stopped by itself. Run `acp up` again.")


def _require_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from None


def _create_pool(client: SyncPrefectClient) -> None:
    """Create the work pool from the installed template, as `prefect work-pool create` needs the internet."""
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.exceptions import ObjectAlreadyExists
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    with suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=POOL, type="process", base_job_template=template))


def _deploy(file: Path, settings: dict[str, str]) -> None:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with supervised(
            "prefect", ["deploy", "--all", f"--prefect-file={file}"], settings, log, 0
        ) as deploying:
            failed = deploying.wait()
        if failed:
            log.seek(0)
            raise UserError(f"Prefect could not deploy prefect.yaml: {log.read().strip().splitlines()[-1]}")
