"""The one way in to torch's oneDNN operators. They are private, so any release may change or drop them."""

from collections.abc import Callable
from operator import attrgetter

import torch
from torch import Tensor

from acp_retrieval.features.kernels.inference_threads import out_of_memory
from acp_retrieval.features.kernels.machine import native_precisions

FLOAT, INT8 = "mkldnn", "onednn"  # torch's namespaces for the two families

failures: dict[str, str] = {}  # why each family was given up, for the rest of the process


class OperatorError(Exception):
    """A private operator failed. Networks that are loaded from now on do without its family."""


def call(operator: str, *arguments: object) -> Tensor:
    """Call an operator by its dotted name under `torch.ops`, and record its family if it fails."""
    try:
        return attrgetter(operator)(torch.ops)(*arguments)
    except Exception as error:
        if out_of_memory(error):
            raise
        cause = f"{operator}: " + str(error).strip().partition("\n")[0]
        failures.setdefault(operator.partition(".")[0], cause)
        raise OperatorError(cause) from error


def precisions() -> tuple[str, ...]:
    """The precisions in which the operators work, fastest first. The int8 layers need both families."""
    native = native_precisions()
    if FLOAT in failures or "int8" not in native:  # they gain nothing on Arm, or on x86 before AVX2
        return ()
    return tuple(precision for precision in native if precision != "int8" or INT8 not in failures)


def retrying[Result](work: Callable[[], Result]) -> Result:
    """Repeats work that loads its own networks, each time that it finds another family to be broken."""
    while True:
        known = len(failures)
        try:
            return work()
        except OperatorError:
            if len(failures) == known:
                raise
