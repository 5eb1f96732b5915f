"""What this machine can compute, and in which precision."""

import os
import platform
from dataclasses import dataclass
from functools import cache

import torch

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.experts import Expert

# Settings of ONEDNN_MAX_CPU_ISA that hide the instructions which the processor reports.
_CAPS_WITHOUT_AVX2 = ("SSE41", "AVX")
_CAPS_WITHOUT_AVX512_VNNI = (*_CAPS_WITHOUT_AVX2, "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE")
_CAPS_WITHOUT_BFLOAT16 = (*_CAPS_WITHOUT_AVX512_VNNI, "AVX512_CORE_VNNI")


@dataclass(frozen=True)
class Runtime:
    """Where and how a network runs."""

    device: torch.device
    precision: str

    def unquantised(self) -> "Runtime":
        """For the layers that stay in floating point under int8."""
        if self.precision != "int8":
            return self
        return Runtime(self.device, "bfloat16" if "bfloat16" in fast_precisions() else "float32")

    @property
    def dtype(self) -> torch.dtype:
        """The type of the activations between layers."""
        return getattr(torch, self.unquantised().precision)

    @property
    def onednn(self) -> bool:
        """Whether oneDNN's fused operators, with their weights packed in advance, can be used."""
        return self.device.type == "cpu" and _has_onednn() and self.precision in fast_precisions()

    def place(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to(self.device, self.dtype)


@cache
def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@cache
def fast_precisions() -> tuple[str, ...]:
    """The precisions that the hardware computes natively, fastest first."""
    if best_device().type != "cpu":
        return ("float16", "float32")  # as fast as bfloat16, more exact, and on older cards too
    if not _has_onednn():
        return ("float32",)
    native = {
        "int8": torch.cpu._is_avx2_supported() and _cap() not in _CAPS_WITHOUT_AVX2,
        "bfloat16": torch.cpu._is_avx512_bf16_supported() and _cap() not in _CAPS_WITHOUT_BFLOAT16,
        "float32": True,
    }
    return tuple(precision for precision, present in native.items() if present)


def largest_weight() -> int:
    """The size of the largest int8 weight whose products this processor sums exactly.

    Without VNNI, two products are first added in 16 bits, which hold 2 × 255 × 63 but not 2 × 255 × 127.
    With AVX2's VNNI that depends on the kernel that oneDNN picks, so it gets the safe range too.
    """
    return 127 if torch.cpu._is_vnni_supported() and _cap() not in _CAPS_WITHOUT_AVX512_VNNI else 63


def _cap() -> str:
    return (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")).upper()


def _has_onednn() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()


def choose_precision(expert: Expert, requested: str) -> str:
    if requested == "int8" and requested not in fast_precisions():
        raise UserError(
            "precision: int8 runs only on x86 processors with AVX2, and not on a GPU. "
            "Use `precision: auto` on this machine."
        )
    accepted = expert.accepted_precisions(requested)
    return next((precision for precision in fast_precisions() if precision in accepted), requested)
