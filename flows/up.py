"""`acp up`: a local Prefect server and worker with this folder's deployments, until it is told to stop."""

import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

from flows.operations import EXTRACT_FLOW, TRAIN_FLOW
from flows.server import LOOPBACK, STARTUP_SECONDS, api_url, is_local, is_up, keep_prefect_private, own_server
from flows.terminal import note
from flows.tether import tethered
from pipeline.errors import UserError

DEFAULT_PORT = 4200
POOL = "local"

_WORKER = ["worker", "start", "--pool", POOL, "--type", "process", "--install-policy", "never"]


def up(port: int | None) -> None:
    if not Path("prefect.yaml").is_file():
        raise UserError("There is no prefect.yaml in this folder. Run `acp init` to write one.")
    keep_prefect_private()
    from prefect.settings import PREFECT_API_URL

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
            programs["server"] = stack.enter_context(own_server(port, {"PREFECT_SERVER_UI_API_URL": "/api"}))
        programs["worker"] = stack.enter_context(tethered("prefect", _WORKER, settings, sys.stderr, 4))
        _wait_for_pool(url, programs["worker"])
        _deploy(settings)
        for number in (signal.SIGINT, signal.SIGTERM):  # from here on, being stopped is the normal end
            signal.signal(number, lambda *_: stop.set())
        export = [] if port == configured_port else [f"export PREFECT_API_URL={url}"]
        commands = [*export, f"prefect deployment run {EXTRACT_FLOW}", f"prefect run {TRAIN_FLOW}"]
        ready = f"Ready. Prefect's UI is at http://{LOOPBACK}:{port}. Ctrl-C stops it all."
        print("\n  ".join([f"{ready}\nIn another terminal, in this folder:", *commands]), flush=True)
        while not stop.wait(0.2):
            for name, program in programs.items():
                if program.poll() is not None:
                    raise UserError(f"The Prefect {name} stopped by itself. Run `acp up` again.")
    note("Stopped.")


def _require_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from None


def _wait_for_pool(url: str, worker: subprocess.Popen[bytes]) -> None:
    """The worker creates its pool, because `prefect work-pool create` needs the internet."""
    from prefect.client.orchestration import get_client
    from prefect.exceptions import ObjectNotFound
    from prefect.settings import PREFECT_API_URL, temporary_settings

    deadline = time.monotonic() + STARTUP_SECONDS
    with temporary_settings({PREFECT_API_URL: url}), get_client(sync_client=True) as client:
        while worker.poll() is None and time.monotonic() < deadline:
            with suppress(ObjectNotFound):
                if client.read_work_pool(POOL).base_job_template:
                    return
            time.sleep(0.2)
    raise UserError("The Prefect worker did not start. Its own messages are above.")


def _deploy(settings: dict[str, str]) -> None:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with tethered("prefect", ["deploy", "--all"], settings, log, 0) as deploying:
            failed = deploying.wait()
        if failed:
            log.seek(0)
            raise UserError(f"Prefect could not deploy prefect.yaml: {log.read().strip().splitlines()[-1]}")
