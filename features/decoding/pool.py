"""Runs decoding jobs in child processes, so that a crash or a hang fails one file and nothing else.

The children are plain subprocesses, because a Dask worker may not use multiprocessing. They are kept
for later calls, and decode ahead while the caller is busy with earlier results.
"""

import atexit
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import acp_retrieval
from acp_retrieval.features.decoding.formats import MediaError
from acp_retrieval.features.decoding.pieces import Done, Failure, Piece, Probe
from acp_retrieval.features.files import MediaFile

STALL_SECONDS = 60.0  # without one packet read or one picture decoded
_START_SECONDS = 300.0
_JOBS_AHEAD = 8
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # By default glibc may hand each picture's memory back to the kernel, and fault it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(8 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(16 << 20),
}

# The child must import this very package, and nothing from the user's working directory (hence -P).
_BOOTSTRAP = """
import sys
sys.path.insert(0, sys.argv[1])
import acp_retrieval
del sys.path[0]
from acp_retrieval.features.decoding.worker import serve
serve(int(sys.argv[2]), int(sys.argv[3]))
"""
_COMMAND = (sys.executable, "-P", "-c", _BOOTSTRAP, str(Path(acp_retrieval.__file__).parents[1]))

DecodeRequest = tuple[str, tuple[Any, ...]]  # the name of a job in `worker`, and its arguments

_FILES_PER_PROCESS = 100  # about what one could probe in the time it takes to start another


class _Decoder:
    """One child process and its unfinished jobs. If it dies, another takes over the remaining jobs."""

    def __init__(self) -> None:
        self.owed: deque[DecodeRequest] = deque()
        self._start()

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        their_lifeline, self._lifeline = Pipe(duplex=False)
        descriptors = (theirs.fileno(), their_lifeline.fileno())
        with theirs, their_lifeline:
            self.process = subprocess.Popen(
                [*_COMMAND, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | _ENVIRONMENT,
                start_new_session=True,  # Ctrl-C goes to the parent alone
            )
        self._ready = False
        for job in self.owed:
            self._send(job)

    def stop(self) -> None:
        self.process.kill()
        with suppress(subprocess.TimeoutExpired):  # a read from a dead network share cannot be killed
            self.process.wait(5)
        self._connection.close()
        self._lifeline.close()

    def submit(self, job: DecodeRequest) -> None:
        self.owed.append(job)
        self._send(job)

    def _send(self, job: DecodeRequest) -> None:
        with suppress(ConnectionError):  # `results` reports the death, against the right job
            self._connection.send(job)

    def results(self) -> Generator[Any]:
        """The oldest job's results, then `Done` or a `Failure`."""
        while True:
            try:
                if not self._connection.poll(STALL_SECONDS if self._ready else _START_SECONDS):
                    yield self._replace(Failure(f"the decoder hung for {STALL_SECONDS:g} s", transient=True))
                    return
                message = self._connection.recv()
            except EOFError, OSError:
                yield self._replace(_death(self.process.wait()))
                return
            self._ready = True
            if message and isinstance(message[-1], Done | Failure):
                self.owed.popleft()
                yield from message
                return
            yield from message  # an empty one only shows that the decoder is alive

    def _replace(self, failure: Failure) -> Failure:
        if not self._ready:
            raise RuntimeError(
                "A decoder process could not start. To see why, run: "
                f"{sys.executable} -c 'import acp_retrieval.features.decoding.worker'"
            )
        self.stop()
        self.owed.popleft()
        self._start()
        return failure


def _death(status: int) -> Failure:
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    if -status in (signal.SIGKILL, signal.SIGTERM):
        return Failure(f"the decoder was stopped from outside ({cause}), perhaps for memory", transient=True)
    return Failure(f"the decoder crashed ({cause})", transient=False)


_idle: deque[_Decoder] = deque()  # its append and pop are thread-safe
os.register_at_fork(after_in_child=_idle.clear)


def _take() -> _Decoder:
    with suppress(IndexError):
        while (decoder := _idle.pop()).process.poll() is not None:
            decoder.stop()
        return decoder
    return _Decoder()


@atexit.register
def stop_idle_decoders() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().stop()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_jobs(jobs: Sequence[DecodeRequest], processes: int) -> Generator[Any]:
    """For each job in order: its results, then `Done` or a `Failure`."""
    decoders = [_take() for _ in range(min(processes, len(jobs)))]
    submitted = 0
    try:
        for index in range(len(jobs)):
            while submitted < min(len(jobs), index + _JOBS_AHEAD * len(decoders)):
                decoders[submitted % len(decoders)].submit(jobs[submitted])
                submitted += 1
            yield from decoders[index % len(decoders)].results()
    finally:
        for decoder in decoders:
            if decoder.owed:
                decoder.stop()
            else:
                _idle.append(decoder)


def probe(files: Sequence[MediaFile]) -> Iterator[Probe | Failure]:
    """For each file in order, whether it is a video, and how long."""
    return _ask("probe", files)


def were_misread(files: Sequence[MediaFile]) -> Iterator[bool | Failure]:
    """For each picture in order, whether a row in a format 1 shard was made from other pixels."""
    return _ask("misread", files)


def first_timestamp(file: MediaFile) -> float:
    """Where a video's own clock starts, in seconds. Players go by that clock. 0 if it cannot be read."""
    (answer,) = _ask("origin", [file])
    return 0.0 if isinstance(answer, Failure) else answer


def _ask(question: str, files: Sequence[MediaFile]) -> Iterator[Any]:
    jobs = [(question, (file,)) for file in files]
    processes = min(usable_cores(), 16, 1 + len(jobs) // _FILES_PER_PROCESS)
    return (answer for answer in run_jobs(jobs, processes) if not isinstance(answer, Done))


_slots = threading.Semaphore(min(usable_cores(), 8))  # a page asks for dozens at once


def thumbnail(piece: Piece, size: int, time: float | None = None) -> bytes:
    """An upright JPEG of at most `size` pixels a side. A video is shown at `time`, or else mid-piece."""
    if piece.video and time is not None:
        piece = replace(piece, start=time, end=time)
    with _slots:
        result, *_ = run_jobs([("thumbnail", (piece, size))], processes=1)
    if isinstance(result, Failure):
        raise MediaError(result.reason)
    return result
