"""Threads that run the networks while the caller gathers the next batch.

On a CPU, one small batch on each core is faster than one large batch on all of them: activations stay
in the core's own cache, and no core waits for another after every layer. On a GPU, each thread has its
own stream, so one thread's copies overlap the other's compute. MPS has one thread, which does all its work,
because two threads that use it at once can kill the process.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from acp_retrieval.errors import UserError

_MAX_CPU_THREADS = 8  # more would queue for Python's lock; each gets several cores instead
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_starting = threading.Lock()

# MPS, the CPU's allocator, cuBLAS and cuDNN raise a plain RuntimeError.
_OUT_OF_MEMORY = ("out of memory", "invalid buffer size", "can't allocate memory", "alloc_failed")


@dataclass(frozen=True)
class InferenceThreads:
    executor: ThreadPoolExecutor
    count: int
    device: torch.device

    def load[Result](self, loader: Callable[[], Result]) -> Result:
        """Run `loader` on an inference thread, so that weights are rounded alike at any thread count."""
        try:
            network = self.executor.submit(loader).result()
        except RuntimeError as error:
            if out_of_memory(error):
                raise too_little_memory(self.device) from error
            raise
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)  # the other thread's stream must find the weights complete
        return network

    def run[Result](self, work: Callable[[], Result]) -> Result:
        """Do work that uses the device, on the caller's thread if that is safe."""
        return self.executor.submit(work).result() if self.device.type == "mps" else work()

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Spread `items` over the threads, from within `run`. A lone item stays on the caller's thread."""
        here = self.device.type == "mps" or len(items) == 1
        return list(map(function, items) if here else self.executor.map(function, items))


def threads_for(device: torch.device) -> InferenceThreads:
    """This process's inference threads for a device, started on first use."""
    with _starting:
        return _start(device)


@cache
def _start(device: torch.device) -> InferenceThreads:
    _keep_freed_memory()
    threads = torch.get_num_threads()
    each = -(-threads // _MAX_CPU_THREADS)  # equal, so that it cannot matter which thread gets a batch
    count = {"cuda": 2, "mps": 1, "cpu": threads // each}[device.type]
    executor = ThreadPoolExecutor(count, thread_name_prefix="inference")
    together = threading.Barrier(count)

    def prepare(_thread: int) -> None:
        torch.get_num_threads()  # or else torch would overwrite the count at this thread's first operator
        torch.set_num_threads(each)
        if device.type == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream(device))
        together.wait()  # so that each call has its own thread

    list(executor.map(prepare, range(count)))
    torch.set_num_threads(threads)  # the last count set is what threads started later inherit
    return InferenceThreads(executor, count, device)


os.register_at_fork(after_in_child=_start.cache_clear)


def _keep_freed_memory() -> None:
    """Stop glibc from handing each freed activation back to the kernel, only to fault it in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in _OUT_OF_MEMORY)


def too_little_memory(device: torch.device) -> Exception:
    """The error to raise when even one input does not fit in memory."""
    if device.type == "cpu":
        return MemoryError()
    return UserError(
        f"The GPU ({device}) is out of memory. Close the other programs that use it, or set `device: cpu`. "
        "Finished work is kept."
    )


class Batches:
    """Runs inputs `size` at a time. A size that runs out of memory is halved, and stays so."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.size = size
        self._device = device

    def run(self, infer: Callable[[Any], np.ndarray], inputs: Sequence[Any]) -> np.ndarray:
        vectors = []
        while inputs:
            size = self.size  # another thread may halve it meanwhile
            try:
                vectors.append(infer(inputs[:size]))
                inputs = inputs[size:]
            except (RuntimeError, MemoryError) as error:
                if not out_of_memory(error):
                    raise
                if size == 1:
                    raise too_little_memory(self._device) from error
                self.size = size // 2
        return np.concatenate(vectors)
