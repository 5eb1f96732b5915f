"""A Prefect server of our own, on the loopback address.

Prefect can start a temporary server itself, but that one prints tracebacks at exit and outlives `kill -9`.
"""

import importlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from filelock import FileLock

from acp_retrieval.errors import UserError
from acp_retrieval.flows.supervised_process import supervised

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient

LOOPBACK = "127.0.0.1"
STARTUP_SECONDS = 180


class ServerError(UserError):
    """Prefect's server did not start, or stopped answering."""


def keep_prefect_private() -> None:
    """Call before importing Prefect, which otherwise reports usage and sends loopback traffic to a proxy."""
    os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
    os.environ.setdefault("DO_NOT_TRACK", "1")
    direct = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    if direct != "*" and LOOPBACK not in direct.split(","):
        os.environ["no_proxy"] = f"{direct},{LOOPBACK}".lstrip(",")


def is_local(url: str) -> bool:
    return urlsplit(url).hostname in (LOOPBACK, "localhost", "::1")


def api_url(port: int) -> str:
    return f"http://{LOOPBACK}:{port}/api"


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def is_up(url: str) -> bool:
    """Whether a Prefect server on this machine answers at `url`."""
    import httpx

    try:
        # Not verified, as loading the certificates takes longer than the request, and nothing is sent.
        return httpx.get(f"{url}/health", trust_env=False, verify=False, timeout=10).json() is True
    except httpx.HTTPError, ValueError:
        return False


@contextmanager
def configured_client() -> Iterator[SyncPrefectClient | None]:
    """A client of the server that the settings name, or None if they name none, or a local one that is down.

    A failed request ends the block quietly, since whatever needs that server next will report it.
    """
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    url = PREFECT_API_URL.value()
    if not url or (is_local(url) and not is_up(url)):
        yield None
        return
    with temporary_settings(set_defaults={PREFECT_CLIENT_MAX_RETRIES: 1}), suppress(httpx.HTTPError):
        yield get_client(sync_client=True)


@contextmanager
def own_server(
    port: int, settings: dict[str, str], imports: Sequence[str] = ()
) -> Iterator[subprocess.Popen[bytes]]:
    """A server on the loopback address. The modules in `imports` are loaded while it starts."""
    home = _server_home()
    home.mkdir(parents=True, exist_ok=True)
    arguments = ["--factory", "prefect.server.api.server:create_app", "--lifespan", "on", "--no-access-log"]
    arguments += ["--host", LOOPBACK, "--port", str(port), "--timeout-graceful-shutdown", "1"]
    environment = settings | {
        "PREFECT_HOME": str(home),
        "PREFECT__SERVER_FINAL": "1",
        "PREFECT_API_URL": api_url(port),
    }
    # A server that is creating the database may finish, as some migrations cannot be rolled back.
    grace_seconds = 2 if (home / "prefect.db").exists() else 30
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
        with FileLock(home / "acp-server.lock"):  # two servers must not create the database at once
            server = stack.enter_context(supervised("uvicorn", arguments, environment, log, grace_seconds))
            for module in imports:
                importlib.import_module(module)
            deadline = time.monotonic() + STARTUP_SECONDS
            while not is_up(api_url(port)):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise ServerError(
                        f"The local Prefect server did not start: {_cause(log.read())}. "
                        f"Its database is in {home}. Set PREFECT_HOME to another folder to use a new one."
                    )
                time.sleep(0.05)
        yield server


def _server_home() -> Path:
    """The server's PREFECT_HOME: a folder of our own, unless the user's settings name a home or a database.

    A server migrates its database, which could break the user's older Prefect.
    """
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    url = settings.server.database.connection_url
    default_database = url is None or url.get_secret_value().endswith(f"///{settings.home}/prefect.db")
    named = "home" in settings.model_fields_set or not default_database
    return settings.home if named else settings.home / "acp-retrieval"


def _cause(log: str) -> str:
    errors = [line for line in log.splitlines() if "Error" in line and not line.startswith(" ")]
    return errors[-1] if errors else "it gave no reason"
