"""Recording runs in Prefect with no set-up or noise: in the configured server, or else a temporary one."""

import asyncio
import importlib
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx

from acp_retrieval.flows.prefect.server import (
    ServerError,
    api_url,
    configured_client,
    free_port,
    is_local,
    is_up,
    keep_prefect_private,
    own_server,
)
from acp_retrieval.pipeline.plan import Plan

FLUSH_SECONDS = 10
# Prefect's own five would hold up each request to a lost server for over a minute.
RETRIES = 2

_TEMPORARY = {
    "PREFECT_UI_ENABLED": "0",
    "PREFECT__SERVER_EPHEMERAL": "1",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "0",
}


@contextmanager
def recording() -> Iterator[None]:
    """Provide a Prefect server for the flows in the block. Raises `ServerError` if the server fails."""
    _import_prefect()
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    url = PREFECT_API_URL.value()
    with ExitStack() as stack:
        if not url or (is_local(url) and not is_up(url)):
            port = free_port()
            url = api_url(port)
            stack.enter_context(own_server(port, _TEMPORARY, imports=["acp_retrieval.flows.prefect.flows"]))
        stack.enter_context(temporary_settings({PREFECT_API_URL: url}, {PREFECT_CLIENT_MAX_RETRIES: RETRIES}))
        unmute = stack.enter_context(_mute_console())
        stack.callback(_flush)
        try:
            yield
        except (httpx.HTTPError, RuntimeError) as error:
            cause = error if isinstance(error, httpx.HTTPError) else error.__cause__
            if not isinstance(cause, httpx.HTTPError) or cause.request.url.host != httpx.URL(url).host:
                raise
            unmute.pop_all()  # Prefect goes on complaining from its background threads
            raise ServerError(f"The Prefect server at {url} failed ({type(cause).__name__}).") from None


def await_deployed_extraction(plan: Plan, say: Callable[[str], None]) -> bool:
    """`other_runs.await_extraction`, on the configured server if there is one."""
    _import_prefect()
    with _mute_console(), configured_client() as client:
        if client:
            from acp_retrieval.flows.prefect.other_runs import await_extraction

            return await_extraction(client, plan, say)
    return False


def _import_prefect() -> None:
    keep_prefect_private()
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    with ThreadPoolExecutor() as pool:  # its plugins cannot load under a notebook's event loop
        pool.submit(importlib.import_module, "prefect").result()


def _flush() -> None:
    """Send the logs and task states that Prefect still holds, while the server is there to take them."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    # In threads, because under a notebook's event loop `drain_all` would return without waiting.
    with ThreadPoolExecutor() as pool:
        for worker in (EventsWorker, APILogWorker):
            pool.submit(worker.drain_all, timeout=FLUSH_SECONDS, at_exit=False)


def _mute_console() -> ExitStack:
    """Keep Prefect's log off the console until the result is closed. Prefect would reset a log level."""
    from prefect.logging.configuration import ensure_logging_setup

    def not_prefects(record: logging.LogRecord) -> bool:
        return not record.name.startswith(("prefect", "websockets", "asyncio"))

    ensure_logging_setup()
    undo = ExitStack()
    for handler in (*logging.getLogger().handlers, *logging.getLogger("prefect._internal").handlers):
        handler.addFilter(not_prefects)
        undo.callback(handler.removeFilter, not_prefects)
    undo.callback(setattr, logging, "raiseExceptions", logging.raiseExceptions)
    logging.raiseExceptions = False  # or else each log line that cannot be sent is reported
    return undo
