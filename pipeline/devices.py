"""Which devices a plan uses, and telling the user so."""

import os
from collections.abc import Callable

from acp_retrieval.features import encode
from acp_retrieval.features.kernels.machine import Machine, expected_machine, gpu_in_sight
from acp_retrieval.pipeline.plan import Plan

Say = Callable[[str], None]


def announce_start(plan: Plan, say: Say) -> None:
    """Say what is expected. That loads no torch, which a rerun does not need."""
    if plan.scheduler:
        say(f"Device: {plan.device}, on the Dask workers. Precision: {plan.precision}.")
    else:
        _describe(plan, expected_machine(plan.device), say)


def require_device(plan: Plan) -> None:
    """A GPU that is named but not in sight is tried at once, so that its absence stops the run early."""
    if not plan.scheduler and plan.device not in ("auto", "cpu", gpu_in_sight()):
        encode.machine(plan.device)


def announce_found(plan: Plan, machine: Machine, say: Say) -> None:
    """Say what a trial found, here or on a worker, unless the start of the run has said it."""
    if plan.scheduler or machine != expected_machine(plan.device):
        _describe(plan, machine, say)


def _describe(plan: Plan, machine: Machine, say: Say) -> None:
    backbones = plan.backbones
    experts = [*backbones.visual, backbones.query_encoder, *([backbones.keel_encoder] if plan.source else [])]
    for line in machine.describe(experts, plan.precision):
        say(line)


def query_device(plan: Plan) -> str:
    """With a scheduler, a GPU that the config names is the workers', and this machine may have none."""
    return "auto" if plan.scheduler and plan.device != "cpu" else plan.device


def working_gpus(plan: Plan) -> list[str]:
    """The CUDA devices that the plan allows and that work, as `CUDA_VISIBLE_DEVICES` names them."""
    from acp_retrieval.features.kernels.trials import usable_gpus

    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    numbers = usable_gpus() if plan.device in ("auto", "cuda") else []
    return [allowed.split(",")[number] if allowed else str(number) for number in numbers]
