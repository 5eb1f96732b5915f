"""A decoder process: runs the jobs that its parent sends, one at a time."""

import errno
import fcntl
import os
import signal
import threading
import time
from multiprocessing.connection import Connection

from PIL import Image, PngImagePlugin

from acp_retrieval.features.decoding import jobs
from acp_retrieval.features.decoding.formats import MediaError
from acp_retrieval.features.decoding.pieces import Failure
from acp_retrieval.features.decoding.pool import Signal

_HEARTBEAT_SECONDS = 0.25
_RESULTS_PER_MESSAGE = 64
_PROFILE_BYTES = 16 << 20  # Pillow refuses a PNG whose profile or XMP unpacks to over a megabyte
# FFmpeg and Pillow also use error numbers, such as EINVAL and EAGAIN, for what is wrong inside a file.
_OUTSIDE_THE_FILE = {
    getattr(errno, name)
    for name in ("EACCES", "EIO", "EMFILE", "ENFILE", "ENOENT", "ENOTCONN", "ESTALE", "ETIMEDOUT")
}


def serve(socket: int, lifeline: int) -> None:
    _die_with_parent(lifeline)
    Image.MAX_IMAGE_PIXELS = None  # `open_image` has its own, higher limit
    PngImagePlugin.MAX_TEXT_CHUNK = _PROFILE_BYTES
    parent = Connection(socket)
    last_beat = time.monotonic()

    def progress() -> None:
        nonlocal last_beat
        if time.monotonic() - last_beat > _HEARTBEAT_SECONDS:
            last_beat = time.monotonic()
            parent.send(Signal.ALIVE)

    parent.send(Signal.READY)
    while True:
        name, arguments = parent.recv()
        # Results are sent together, so that the process can decode a whole piece ahead of its parent.
        results = []
        try:
            for result in getattr(jobs, name)(progress, *arguments):
                results.append(result)
                if len(results) == _RESULTS_PER_MESSAGE:
                    parent.send(results)
                    results = []
            parent.send([*results, Signal.DONE])
        except Exception as error:  # decoders raise all sorts on damaged files
            parent.send([describe(error)])


def describe(error: Exception) -> Failure:
    if isinstance(error, MediaError):
        return Failure(str(error), transient=False)
    code = getattr(error, "errno", None)
    if isinstance(error, MemoryError) or code == errno.ENOMEM:
        return Failure("not enough memory to decode it", transient=True)
    message = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if code in _OUTSIDE_THE_FILE:
        return Failure(f"cannot be read: {message}", transient=True)
    return Failure(f"cannot be decoded: {message}", transient=False)


def _die_with_parent(lifeline: int) -> None:
    """Only the parent holds the pipe's other end, so it closes when the parent dies, however that is."""
    # On Linux the kernel then sends SIGIO, which kills even a process stuck in C code with the GIL.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
