"""What a run says about its device and precision, and what it does when they fail."""

import itertools
import json
from contextlib import ExitStack

import pytest
import torch

from acp_retrieval.errors import UserError
from acp_retrieval.features.kernels.machine import native_precisions
from acp_retrieval.flows.dask.cluster import ShardRunner
from acp_retrieval.flows.errors import explain
from acp_retrieval.pipeline import devices, workflow
from acp_retrieval.pipeline.engine import shards
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.search.searcher import Searcher
from acp_retrieval.pipeline.stages.features import TARGET_FEATURES
from tests.features.media import run_python
from tests.gpus import NO_KERNELS, OLD_DRIVER, pretend_cards

pytestmark = pytest.mark.usefixtures("untried")


@pytest.fixture
def extract(project):
    """Extracts three target pictures, and gives what was said about anything but the catalogue."""
    for path in sorted((project.folder / "target").iterdir())[3:]:
        path.unlink()

    def run(*overrides):
        plan, said = project.plan("evaluation=null", *overrides), []
        with ExitStack() as resources:
            host = Host(say=said.append, run_shards=ShardRunner(plan, said.append, resources))
            resources.enter_context(workflow.open_run(plan, host)).ensure(TARGET_FEATURES)
        return [line for line in said if not line.startswith(("Source", "Target"))]

    return run


def stored_precisions(project):
    return {path.parent.name for path in project.plan().store.glob("*/*/*.h5")}


def test_a_run_begins_with_its_device_and_precision_and_a_rerun_needs_no_torch_for_that(project, extract):
    assert extract("device=cpu", "precision=float32") == ["Device: cpu. Precision: float32."]
    done = run_python(
        """
        import json, sys
        from acp_retrieval.pipeline import plan, workflow
        from acp_retrieval.pipeline.engine.host import Host
        said, overrides = [], ["evaluation=null", "precision=float32"]
        with workflow.open_run(plan.load_plan(sys.argv[1], overrides), Host(say=said.append)) as run:
            run.ensure(workflow.TARGET_FEATURES)
        print(json.dumps([said[-1], "torch" in sys.modules]))
        """,
        project.path,
    )
    first, torch_loaded = json.loads(done.stdout)
    assert first.startswith("Device: ") and first.endswith(". Precision: float32.")
    assert not torch_loaded


@pytest.mark.parametrize("error", [NO_KERNELS, OLD_DRIVER])
def test_cards_that_do_not_work_get_no_workers_and_the_run_says_why(project, extract, monkeypatch, error):
    pretend_cards(monkeypatch, error, error)
    monkeypatch.setattr("acp_retrieval.features.kernels.machine.gpu_in_sight", lambda: "cuda")
    monkeypatch.setattr(shards, "SHARD_GFLOPS", 1)  # enough shards for two workers
    expected, why, actual = extract()
    assert expected == "Device: cuda. Precision: float16."
    assert why.startswith(f"The GPU cannot be used ({error[:40]}")
    assert actual.startswith("Device: cpu.")
    assert "float16" not in stored_precisions(project)


def test_a_named_gpu_that_is_not_there_stops_the_run_before_it_writes(project, extract, monkeypatch):
    pretend_cards(monkeypatch)
    monkeypatch.setattr(devices, "gpu_in_sight", lambda: None)
    with pytest.raises(UserError, match="`device: cuda` cannot be used"):
        extract("device=cuda")
    assert not project.workdir.exists()


def test_a_search_goes_on_with_the_cpu_and_says_why_once(finished_once, monkeypatch):
    pretend_cards(monkeypatch, NO_KERNELS)
    said = []
    searcher = Searcher(finished_once.plan(), said.append)
    assert searcher.search("a red circle") and searcher.search("a blue square")
    assert len(said) == 1 and "no kernel image" in said[0]


def test_with_a_scheduler_a_named_gpu_is_the_workers(project):
    plan, said = project.plan("device=cuda", "scheduler=tcp://127.0.0.1:8786"), []
    devices.announce_start(plan, said.append)
    assert said == ["Device: cuda, on the Dask workers. Precision: auto."]
    assert devices.query_device(plan) == "auto"


@pytest.mark.skipif("int8" not in native_precisions(), reason="oneDNN is not used here")
@pytest.mark.parametrize("working_calls", [0, 20], ids=["in the trial", "in the middle of a shard"])
def test_rows_are_stored_under_the_precision_that_ran_when_int8_fails(
    project, extract, monkeypatch, working_calls
):
    operator, calls = torch.ops.onednn.qconv2d_pointwise.binary, itertools.count()

    def unreliable(*arguments):
        if next(calls) >= working_calls:
            raise RuntimeError("could not create a primitive")
        return operator(*arguments)

    monkeypatch.setattr(torch.ops.onednn.qconv2d_pointwise, "binary", unreliable)
    expected, why, actual = extract("device=cpu", "experts=[resnet50]")
    assert "int8" in expected and "int8" not in actual
    assert "could not create a primitive" in why and "checkpoint" not in why
    assert stored_precisions(project) == {native_precisions()[1]}


def test_a_cuda_error_is_blamed_on_the_gpu():
    message = explain(RuntimeError("CUDA error: an illegal memory access was encountered\nFor debugging"))
    assert message.startswith("The GPU failed (CUDA error: an illegal memory access was encountered).")
    assert explain(RuntimeError("a fault of ours")) is None
