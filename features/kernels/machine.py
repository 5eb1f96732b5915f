"""The device that the networks run on, and the precision of each. Importing this loads no library."""

import os
import platform
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.processor import native_precisions

DEVICES = ("auto", "cpu", "cuda", "mps")
GPU_PRECISIONS = ("float16", "float32")  # as fast as bfloat16, more exact, and on older cards too

_NVIDIA_DRIVER = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")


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
