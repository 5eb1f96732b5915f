"""The threads that run the networks, and what they do when memory runs out."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from acp_retrieval.errors import UserError
from acp_retrieval.features.kernels import inference_threads
from acp_retrieval.features.kernels.inference_threads import Batches

MPS = torch.device("mps")  # naming it needs no such device
FULL = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    RuntimeError("MPS backend out of memory (MPS allocated: 8.99 GB, max allowed: 9.07 GB)."),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
]


def doubling(fits, error):
    def infer(inputs):
        if len(inputs) > fits:
            raise error
        return 2 * np.array(inputs)

    return infer


@pytest.mark.parametrize("error", FULL)
def test_running_out_of_memory_halves_the_batch_and_at_last_says_what_to_do(error):
    batches = Batches(8, MPS)
    assert batches.run(doubling(3, error), range(10)).tolist() == list(range(0, 20, 2))
    assert batches.size == 2
    with pytest.raises(UserError, match=r"out of memory.*device: cpu"):
        batches.run(doubling(0, error), range(10))
    with pytest.raises(UserError, match="out of memory"):
        inference_threads.threads_for(MPS).load(lambda: doubling(0, error)([1]))


def test_another_error_is_not_taken_for_a_lack_of_memory():
    batches = Batches(8, MPS)
    with pytest.raises(RuntimeError, match="shapes"):
        batches.run(doubling(3, RuntimeError("shapes cannot be multiplied")), range(10))
    assert batches.size == 8


def test_mps_is_used_by_one_thread_however_many_ask():
    def ask(count):
        mine = inference_threads.threads_for(MPS)
        queries = mine.run(lambda: mine.map(lambda _: threading.get_ident(), range(count)))
        return {*queries, mine.load(threading.get_ident), mine.executor.submit(threading.get_ident).result()}

    with ThreadPoolExecutor(4) as callers:
        assert len(set().union(*callers.map(ask, [1, 3] * 4))) == 1


def test_inference_threads_leave_later_threads_all_their_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        fresh = inference_threads._start.__wrapped__(torch.device("cpu"))
        seen = [fresh.executor.submit(torch.get_num_threads).result()]
        later = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
        later.start()
        later.join()
        fresh.executor.shutdown()
    finally:
        torch.set_num_threads(before)
    assert seen == [1, 2]
