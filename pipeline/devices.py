"""Which devices a plan uses, telling the user so, and roughly how long extraction takes on them."""

import os
import time
from collections.abc import Callable, Sequence

import numpy as np

from acp_retrieval.features import encode
from acp_retrieval.features.decoding.pieces import Sampling, frame_count
from acp_retrieval.features.decoding.pool import usable_cores
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.machine import Machine, expected_machine, gpu_in_sight
from acp_retrieval.pipeline.plan import Plan

Say = Callable[[str], None]

_VIDEO_SECONDS = 10  # of a usual clip, or a window
_CLIPS = 3  # how many inputs a video-only expert takes from a short video
_CROPS = 6
# A network's speed against a plain float32 matrix product on the same processor.
_SPEED = {"float32": 0.8, "bfloat16": 1.6, "int8": 1.6}
_DECODED_PER_CORE = 60  # photographs a second; on a GPU, that is the limit
_SIDE = 768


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


def gflops(video: bool, experts: Sequence[Expert], sampling: Sampling) -> float:
    """The work of one item."""
    frames = frame_count(_VIDEO_SECONDS, sampling) if video else _CROPS if sampling.crops else 1
    return sum(expert.gflops * (_CLIPS * video if expert.video_only else frames) for expert in experts)


def extraction_seconds(plan: Plan, pictures: int, videos: int, captions: int) -> float:
    """With nothing in the store yet."""
    machine, backbones = expected_machine(plan.device), plan.backbones
    if machine.device != "cpu":
        return (pictures + frame_count(_VIDEO_SECONDS, plan.sampling) * videos) / (
            _DECODED_PER_CORE * usable_cores()
        )
    work = {
        encoder: captions * encoder.gflops for encoder in (backbones.query_encoder, backbones.keel_encoder)
    }
    for expert in backbones.visual:
        each = [gflops(video, [expert], plan.sampling) for video in (False, True)]
        work[expert] = pictures * each[0] + videos * each[1]
    scaled = (
        cost / _SPEED.get(machine.precision(expert, plan.precision), 0.8) for expert, cost in work.items()
    )
    return sum(scaled) / _gflops_per_second()


def _gflops_per_second() -> float:
    matrix, seconds = np.ones((_SIDE, _SIDE), np.float32), []
    for _ in range(5):
        began = time.perf_counter()
        np.matmul(matrix, matrix)
        seconds.append(time.perf_counter() - began)
    return 2e-9 * _SIDE**3 / min(seconds)
