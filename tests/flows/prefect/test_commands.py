"""The user's Prefect commands, typed in their own folder, which has packages with the same names as ours."""

import json
import subprocess
from pathlib import Path

import pytest

from acp_retrieval.flows.cli.starter import PREFECT_FILES, TEMPLATES
from acp_retrieval.flows.prefect.server import api_url, free_port
from acp_retrieval.pipeline.engine.workdir import WORKDIR_LOCK, locked
from acp_retrieval.pipeline.plan import load_plan
from acp_retrieval.pipeline.search.pointer import open_index
from tests.flows.programs import BIN, PATIENCE, eventually, records, task_states, typed
from tests.projects import shape

EXTRACTION = ("catalogue", "source-features", "target-features", "caption-features")


def last_run(station):
    return records(station.url, "flow_runs")[-1]


def ended_run(station):
    return eventually(
        lambda: (run := last_run(station))["state_type"] in ("COMPLETED", "FAILED", "CRASHED") and run
    )


def test_a_deployment_says_how_to_make_a_missing_config_and_can_then_be_retried(station):
    config, aside = station.folder / "acp.yaml", station.folder / "aside.yaml"
    config.rename(aside)
    try:
        created = typed("prefect deployment run extract-features", station.folder)
        failed = ended_run(station)
    finally:
        aside.rename(config)
    assert "acp init" in created.stderr
    assert failed["state_type"] == "FAILED"
    assert "acp init" in failed["state"]["message"]

    assert typed(f"prefect flow-run retry {failed['id']}", station.folder).returncode == 0
    retried = ended_run(station)
    assert (retried["id"], retried["state_type"]) == (failed["id"], "COMPLETED")
    states = task_states(station.url, retried, len(EXTRACTION))
    assert states.keys() == set(EXTRACTION)
    assert states["source-features"] == "Cached"


def test_a_third_deployment_indexes_new_files_without_training(station):
    shape("black", "circle").save(added := station.folder / "target/added.png")
    try:
        assert typed("prefect deployment run index-new-files", station.folder).returncode == 0
        run = ended_run(station)
    finally:
        added.unlink()
    assert task_states(station.url, run, 3) == dict.fromkeys(
        ("catalogue", "target-features", "index"), "Completed"
    )
    assert len(open_index(load_plan(station.folder / "acp.yaml"))) == 13


def test_the_native_spelling_needs_no_plugin_and_takes_parameters(station):
    (station.folder / "other.yaml").write_text((station.folder / "acp.yaml").read_text())
    command = "prefect deployment run train-adapt/default -p config=other.yaml -p force=index"
    assert typed(command, station.folder, {"PREFECT_PLUGINS_ENABLED": "0"}).returncode == 0
    run = ended_run(station)
    assert run["state_type"] == "COMPLETED"
    states = task_states(station.url, run, 11)
    assert (states["train"], states["index"]) == ("Cached", "Completed")
    artifacts = {artifact["key"]: artifact["data"] for artifact in records(station.url, "artifacts", run)}
    assert artifacts["index-progress"] == 100
    assert json.loads(artifacts["metrics"])[0]["preset"] == "compact"
    assert {"setting": "train.steps", "value": "30"} in json.loads(artifacts["settings"])
    assert {"setting": "source.captions", "value": "source.csv"} in json.loads(artifacts["settings"])
    assert [row["direction"] for row in json.loads(artifacts["metrics"])] == [
        "text to visual",
        "visual to text",
    ]


def test_prefect_run_waits_for_an_extraction_and_then_runs_in_place(station):
    with locked(station.folder / "run" / WORKDIR_LOCK, print):
        command = [BIN / "prefect", "run", "train-adapt", "-p", 'force=["evaluate"]']
        waiting = subprocess.Popen(command, cwd=station.folder, stdout=-1, stderr=-1, text=True)
        assert any(line.startswith("Waiting for another run") for line in waiting.stderr)
    output, _ = waiting.communicate(timeout=PATIENCE)
    assert waiting.returncode == 0
    assert "text to visual" in output
    run = last_run(station)
    assert (run["deployment_id"], run["state_type"]) == (None, "COMPLETED")
    assert run["parameters"] == {
        "config": str(station.folder / "acp.yaml"),
        "overrides": [],
        "force": ["evaluate"],
    }


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("prefect run train", "Choose from extract-features, train-adapt"),
        ("prefect run train-adapt -p conf=a.yaml", "write config=PATH"),
        ("python -P -m prefect run train-adapt", "acp init"),
        ("prefect deployment run extract-features", "acp up"),
    ],
)
def test_a_mistaken_prefect_command_says_what_to_type(tmp_path, command, advice):
    settings = {"PREFECT_PLUGINS_ENABLED": "1", "PREFECT_API_URL": api_url(free_port())}
    done = typed(command, tmp_path, settings)
    assert done.returncode == 1
    assert advice in done.stderr


def test_the_project_folder_has_the_files_that_init_writes():
    for name in PREFECT_FILES:
        assert (Path(__file__).parents[3] / name).read_text() == (TEMPLATES / name).read_text()
