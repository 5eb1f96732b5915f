"""Helper programs that cannot outlive us, even after `kill -9`.

This file, run as a script, starts the program and waits on a pipe from us. However we end, the system closes
that pipe, and the script then stops the program and all of its descendants.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import psutil


@contextmanager
def supervised(
    module: str, arguments: Sequence[str], environment: Mapping[str, str], log: IO[Any], grace_seconds: float
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `python -m module` until the block ends. The process that is yielded ends as the program does."""
    python = [sys.executable, "-P"]  # -P keeps the modules of the user's folder off the path
    process = subprocess.Popen(
        [*python, __file__, str(grace_seconds), *python, "-m", module, *arguments],
        env=os.environ | dict(environment),
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        start_new_session=True,  # Ctrl-C reaches only us, so that we choose the order of stopping
    )
    try:
        yield process
    finally:
        process.communicate()


def _supervise(grace_seconds: float, command: Sequence[str]) -> int:
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    program = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def end_after(wait: Any, *arguments: int) -> None:
        wait(*arguments)
        over.set()

    threading.Thread(target=end_after, args=(os.read, 0, 1), daemon=True).start()
    threading.Thread(target=end_after, args=(program.wait,), daemon=True).start()
    over.wait()
    # Each is asked, not just the program: a Prefect worker does not pass the request on to its flow runs.
    family = psutil.Process().children(recursive=True)
    _signal_all(family, signal.SIGTERM)
    deadline = time.monotonic() + grace_seconds
    while any(is_alive(process.pid) for process in family) and time.monotonic() < deadline:
        time.sleep(0.02)
    _signal_all([*family, *psutil.Process().children(recursive=True)], signal.SIGKILL)
    return program.wait()


def _signal_all(processes: Sequence[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def is_alive(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    sys.exit(_supervise(float(sys.argv[1]), sys.argv[2:]))
