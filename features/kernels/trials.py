"""Trying the GPU and oneDNN's operators, since torch calls available much that does not work."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from acp_retrieval.errors import UserError
from acp_retrieval.features.kernels import onednn
from acp_retrieval.features.kernels.convolutions import Fused
from acp_retrieval.features.kernels.linear import Inputs, Int8Linear, Linear
from acp_retrieval.features.kernels.machine import GPU_PRECISIONS, Machine, gpu_in_sight
from acp_retrieval.features.kernels.runtime import Runtime

_WIDTH = 128  # the narrowest convolution that is quantised
_TOLERANCE = 0.05  # of the norm; rounding to eight bits stays under 0.02
_trying = threading.Lock()


def usable_machine(device: str) -> Machine:
    """Try the config's `device`. Only under `auto` does a GPU that fails give way to the CPU."""
    with _trying:
        gpu, problem = (None, None) if device == "cpu" else _find_gpu(device)
        if gpu:
            return Machine(gpu, GPU_PRECISIONS)
        if device not in ("auto", "cpu"):
            cause = problem or "this machine has no such GPU"
            raise UserError(f"`device: {device}` cannot be used ({cause}). Set `device: auto` or `cpu`.")
        _try_operators()
    notes = [f"The GPU cannot be used ({problem}). Going on with the CPU."] if problem else []
    if onednn.failures:
        instead = "The portable layers run" if onednn.FLOAT in onednn.failures else "Floating point runs"
        notes.append(
            f"The private oneDNN operators of torch {torch.__version__} do not work here "
            f"({'; '.join(onednn.failures.values())}). {instead} instead, more slowly."
        )
    return Machine("cpu", onednn.precisions() or ("float32",), tuple(notes))


def usable_gpus() -> list[int]:
    """torch's numbers of the CUDA devices that pass the trial."""
    with _trying:
        count = torch.cuda.device_count() if _find_gpu("cuda")[0] else 0
        return [number for number in range(count) if not _trial(f"cuda:{number}")]


@cache
def _find_gpu(device: str) -> tuple[str | None, str | None]:
    """The first GPU that works, or else what is wrong with those that are there."""
    problems = []
    for name, problem in _gpus(device):
        if not problem:
            return name.removesuffix(":0"), None
        problems.append(problem)
    return None, next(iter(problems), None)


def _gpus(device: str) -> Iterator[tuple[str, str | None]]:
    """Each GPU that the config's `device` allows, with what is wrong with it."""
    if device in ("auto", "cuda"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            available, count = torch.cuda.is_available(), torch.cuda.device_count()
        if available:
            yield from ((f"cuda:{number}", _trial(f"cuda:{number}")) for number in range(max(count, 1)))
        elif caught:  # torch only warns of a driver that is too old, and still counts its cards
            yield "cuda", _first_line(caught[0].message)
        elif count or gpu_in_sight() == "cuda":
            yield "cuda", _trial("cuda:0") or "torch says that CUDA is not available"
    if device in ("auto", "mps"):
        if torch.backends.mps.is_available():
            yield "mps", _trial("mps")
        elif gpu_in_sight() == "mps":
            yield "mps", "this build of torch or this version of macOS has no MPS"


@cache
def _trial(name: str) -> str | None:
    """Run one kernel each of torch, cuBLAS and cuDNN on a GPU. Returns what went wrong, if anything."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            ones = torch.ones(1, 8, 8, 8, dtype=torch.float16, device=name)
            largest = functional.conv2d(ones @ ones, ones).max().item()
        except Exception as error:  # a build without CUDA raises AssertionError
            # Of a card that the wheel has no kernels for, the warning says more than the error.
            return "; ".join(_first_line(cause) for cause in (*(w.message for w in caught[:1]), error))
    return None if largest == 8**4 else "it computes wrong results"


def _first_line(cause: object) -> str:
    return str(cause).strip().partition("\n")[0].rstrip(". ")


@cache
def _try_operators() -> None:
    """Records each family of oneDNN operators that fails, or that disagrees with the portable layers."""
    for precision in reversed(onednn.precisions()):
        if precision in onednn.precisions():
            with suppress(onednn.OperatorError), torch.no_grad(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                results = _results(Runtime(torch.device("cpu"), precision))
                if not all(_close(ours, plain) for ours, plain in results):
                    family = onednn.INT8 if precision == "int8" else onednn.FLOAT
                    onednn.failures[family] = f"their results in {precision} are wrong"


def _close(ours: Tensor, plain: Tensor) -> bool:
    return ours.shape == plain.shape and bool((ours - plain).norm() <= _TOLERANCE * plain.norm())


def _results(runtime: Runtime) -> Iterator[tuple[Tensor, Tensor]]:
    """Each operator's result, beside that of plain torch in float32."""
    layer, tokens = (torch.randn(_WIDTH, _WIDTH) / 8, torch.randn(_WIDTH)), torch.randn(1, 8, _WIDTH)
    plain, placed = functional.linear(tokens, *layer), runtime.place(tokens)
    if runtime.precision == "int8":
        yield Int8Linear(layer, runtime, "tanh", Inputs.ALIKE)(placed), functional.gelu(plain)
        yield Int8Linear(layer, runtime)(placed, placed), plain + tokens
    else:
        yield Linear(layer, runtime, "tanh")(placed), functional.gelu(plain)
        yield Linear(layer, runtime)(placed, placed), plain + tokens

    convolution = nn.Conv2d(_WIDTH, _WIDTH, 1)
    convolution.weight.fill_(1 / _WIDTH)  # the largest weights and inputs, in case their sums overflow
    convolution.weight[::2, ::2] = 0  # or other inputs than neighbours are added in pairs
    planes = (1 + torch.rand(1, _WIDTH, 4, 4) / 8).contiguous(memory_format=torch.channels_last)
    portable = Fused(convolution, relu=True, rectified=True)
    packed, placed = portable.for_onednn(planes, runtime), runtime.place(planes)
    yield packed(placed), portable(planes)
    yield packed(placed, placed.clone()), portable(planes, planes)
