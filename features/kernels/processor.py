"""The instructions that oneDNN will use on this processor. Finding them loads no library."""

import os
from functools import cache
from pathlib import Path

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
