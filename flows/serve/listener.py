"""The search page's process: its port, its start and its end."""

import errno
import os
import signal
import socket
import time

import uvicorn

from acp_retrieval.errors import UserError
from acp_retrieval.flows.cli.terminal import note
from acp_retrieval.flows.serve.app import create_app
from acp_retrieval.flows.serve.dependencies import Site
from acp_retrieval.pipeline.engine.workdir import run_under_way
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.pointer import has_index

HOST = "127.0.0.1"
_SECONDS_TO_FINISH = 1  # a paused video keeps its request open for ever
_SECONDS_FOR_A_RUN_TO_START = 5
_SECONDS_BETWEEN_LOOKS = 0.2


def serve(plan: Plan, port: int) -> None:
    """Serve the current index until Ctrl-C. Port 0 means any free one."""
    with listen(port) as listener:
        _wait_for_first_index(plan)
        site = Site(plan)
        library = site.library()
        for notice in library.notices:
            note(notice)
        library.search("warm up", 1)  # loads the text model, so that the first real query is quick
        server = web_server(site)
        for number in (signal.SIGINT, signal.SIGTERM):  # from here on, being stopped is the normal end
            signal.signal(number, server.handle_exit)
        print(f"Search page: http://{HOST}:{listener.getsockname()[1]}/  (Ctrl-C stops it)", flush=True)
        server.run([listener])


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        why = (
            "another program is using it"
            if error.errno == errno.EADDRINUSE
            else os.strerror(error.errno or 0)
        )
        raise UserError(
            f"Cannot serve on port {port}: {why}. "
            "Choose another with `--port`, or any free one with `--port 0`."
        ) from None


def web_server(site: Site) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            create_app(site),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
    )


def _wait_for_first_index(plan: Plan) -> None:
    """Wait while a first run is under way, and for a few seconds in case one has only just been started."""
    last_sign, told = time.monotonic(), False
    while not has_index(plan):
        if run_under_way(plan):
            if not told:
                note("Waiting for the first index of the run that is under way.")
            last_sign, told = time.monotonic(), True
        elif time.monotonic() - last_sign > _SECONDS_FOR_A_RUN_TO_START:
            return
        time.sleep(_SECONDS_BETWEEN_LOOKS)
