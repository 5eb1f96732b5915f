"""The search page's process: its port, its start and its end."""

import errno
import os
import signal
import socket

import uvicorn

from acp_retrieval.flows.cli.terminal import note
from acp_retrieval.flows.serve.app import create_app
from acp_retrieval.flows.serve.collection import Latest
from acp_retrieval.pipeline.errors import UserError
from acp_retrieval.pipeline.plan import Plan

HOST = "127.0.0.1"
_SECONDS_TO_FINISH = 1  # a paused video keeps its request open for ever


def serve(plan: Plan, port: int) -> None:
    """Serve the current index until Ctrl-C. Port 0 means any free one."""
    with listen(port) as listener:
        latest = Latest(plan)
        collection = latest.get()
        for notice in collection.notices:
            note(notice)
        collection.search("warm up", 1)  # loads the text model, so that the first real query is quick
        server = web_server(latest)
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


def web_server(latest: Latest) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            create_app(latest),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
    )
