"""The device that the networks run on, its instructions, and each network's precision. Loads no library."""

import os
import platform
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from acp_retrieval.features.experts import Expert

DEVICES = ("auto", "cpu", "cuda", "mps")
GPU_PRECISIONS = ("float16", "float32")  # as fast as bfloat16, more exact, and on older cards too

_NVIDIA_DRIVER = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")

_AVX2_VNNI = {"avx2", "avx_vnni"}
_AVX512_VNNI = {"avx2", "avx512_vnni"}
# What each setting of ONEDNN_MAX_CPU_ISA leaves of the flags that matter here. Higher ones leave them all.
_LEFT_BY_CAP: dict[str, set[str]] = {
    "SSE41": set(),
    "AVX": set(),
    "AVX2": {"avx2"},
    "AVX2_VNNI": _AVX2_VNNI,
    "AVX2_VNNI_2": _AVX2_VNNI,
    "AVX512_CORE": {"avx2"},
    "AVX512_CORE_VNNI": _AVX512_VNNI,
    "AVX512_CORE_BF16": _AVX512_VNNI | {"avx512_bf16"},
}


@dataclass(frozen=True)
class Machine:
    device: str  # as torch names it
    precisions: tuple[str, ...]  # those that it runs natively, fastest first
    notes: tuple[str, ...] = ()  # for the user: why something faster is not used

    def precision(self, expert: Expert, requested: str) -> str:
        accepted = expert.accepted_precisions(requested)
        return next((precision for precision in self.precisions if precision in accepted), requested)

    def describe(self, experts: Iterable[Expert], requested: str) -> list[str]:
        """The notes, then a line with the device and the experts' precisions."""
        names = defaultdict(list)
        for expert in dict.fromkeys(experts):
            names[self.precision(expert, requested)].append(expert.name)
        several = "; ".join(f"{precision} for {', '.join(some)}" for precision, some in names.items())
        precisions = several if len(names) > 1 else next(iter(names), "float32")
        return [*self.notes, f"Device: {self.device}. Precision: {precisions}."]


def expected_machine(device: str) -> Machine:
    """What `trials.usable_machine` will find if everything works, without the seconds that torch takes."""
    device = (gpu_in_sight() or "cpu") if device == "auto" else device
    return Machine(device, native_precisions() if device == "cpu" else GPU_PRECISIONS)


def gpu_in_sight() -> str | None:
    """The kind of GPU that the system shows to this process, whether or not torch can use it."""
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return "mps"
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return "cuda" if not hidden and any(Path(path).exists() for path in _NVIDIA_DRIVER) else None


def native_precisions() -> tuple[str, ...]:
    """The precisions that the processor computes natively, fastest first."""
    needs = {"int8": "avx2", "bfloat16": "avx512_bf16"}
    return (*(precision for precision, flag in needs.items() if flag in _usable_flags()), "float32")


def has_vnni() -> bool:
    """Whether products of bytes are summed in 32 bits. Otherwise each pair is first added in 16."""
    return not _usable_flags().isdisjoint({"avx_vnni", "avx512_vnni"})


def _usable_flags() -> set[str]:
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    return _flags() & _LEFT_BY_CAP.get(cap.upper(), _flags())


@cache
def _flags() -> set[str]:
    """The processor's feature flags, on x86 Linux. Arm has none, and torch has no build for Intel Macs."""
    try:
        with Path("/proc/cpuinfo").open() as lines:
            return set(next((line for line in lines if line.startswith("flags")), "").split())
    except OSError:
        return set()
