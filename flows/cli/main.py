"""The `acp` process: how it starts quietly, and how it ends after a mistake, a signal or a closed pipe."""

import gc
import io
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

from acp_retrieval.flows.cli.terminal import note

SECONDS_TO_WIND_DOWN = 10

_QUIET_LIBRARIES = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
}


def main(arguments: Sequence[str] | None = None) -> None:
    _quieten()
    interruption = _Interruption()
    try:
        from acp_retrieval.flows.cli.commands import acp

        try:
            acp.main(arguments, prog_name="acp")
        finally:
            sys.stdout.flush()
    except BaseException as error:
        # Whatever follows a signal is its doing: an interrupted import may raise anything.
        interruption.exit_if_received()
        if isinstance(error, SystemExit):
            raise
        _fail(error)
    finally:
        gc.freeze()  # spares the collection at exit, which walks all of torch and Prefect


def _fail(error: BaseException) -> NoReturn:
    from acp_retrieval.flows.errors import explain

    if isinstance(error, BrokenPipeError):
        os._exit(128 + signal.SIGPIPE)
    if (message := explain(error)) is None:
        raise error
    note(f"error: {message}")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # so that unwritten output is not tried again at exit
    sys.exit(1)


def _quieten() -> None:
    gc.set_threshold(100_000)  # imports create objects by the million and free almost none
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
        sys.warnoptions.append("ignore")  # for multiprocessing's helper, which warns as it tidies up after us
        logging.lastResort = logging.NullHandler()
    for name, value in _QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)


class _Interruption:
    """Turns Ctrl-C and SIGTERM into an orderly stop, and a short one: stopping at any instant is safe."""

    def __init__(self) -> None:
        self._received = 0
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.exit_if_received()
        self._received = number
        sys.unraisablehook, threading.excepthook = lambda _: None, lambda _: None
        # A library may swallow the exception, or hang while it cleans up.
        watchdog = threading.Timer(SECONDS_TO_WIND_DOWN, self.exit_if_received)
        watchdog.daemon = True
        watchdog.start()
        raise KeyboardInterrupt

    def exit_if_received(self) -> None:
        if self._received:
            try:
                os.write(2, b"Interrupted. Finished work is kept, so the same command carries on.\n")
            finally:
                os._exit(128 + self._received)
