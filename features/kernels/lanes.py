"""Threads that run the networks while the caller gathers the next batch.

On a CPU, one small batch on each core is faster than one large batch on all of them: activations stay
in the core's own cache, and no core waits for another after every layer. On a GPU, each lane has its
own stream, so one lane's copies overlap the other's compute.
"""

import ctypes
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import torch

from acp_retrieval.features.kernels.hardware import best_device

_MAX_CPU_LANES = 8  # more would queue for Python's lock; each gets several cores instead
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Lanes:
    executor: ThreadPoolExecutor
    count: int


@cache
def lanes() -> Lanes:
    """This process's lanes, started on first use."""
    _keep_freed_memory()
    threads = torch.get_num_threads()
    each = -(-threads // _MAX_CPU_LANES)  # equal, so that it cannot matter which lane gets a batch
    count = {"cuda": 2, "mps": 1, "cpu": threads // each}[best_device().type]
    executor = ThreadPoolExecutor(count, thread_name_prefix="lane")
    together = threading.Barrier(count)

    def prepare(_lane: int) -> None:
        torch.get_num_threads()  # or else torch would overwrite the count at this thread's first operator
        torch.set_num_threads(each)
        if best_device().type == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream())
        together.wait()  # so that each call has its own thread

    list(executor.map(prepare, range(count)))
    torch.set_num_threads(threads)  # the last count set is what threads started later inherit
    return Lanes(executor, count)


os.register_at_fork(after_in_child=lanes.cache_clear)


def _keep_freed_memory() -> None:
    """By default glibc hands each freed activation back to the kernel, and faults it in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
