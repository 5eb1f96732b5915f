"""A second project on the server that the first one's `acp up` started."""

import shutil

import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.flows.prefect.deployments import project_file
from tests.flows.programs import eventually, records, running_up, typed


def scheduled(station):
    return [run for run in records(station.url, "flow_runs") if run["state_type"] == "SCHEDULED"]


def test_each_folders_commands_run_its_own_project_and_a_schedule_ends_with_its_line(finished, station):
    second, file = finished.folder, finished.folder / "prefect.yaml"
    for name in ("prefect.toml", "prefect.yaml"):
        shutil.copy(station.folder / name, second)
    early = typed("prefect deployment run extract-features", second)
    assert early.returncode == 1 and f"runs the project in {station.folder}" in early.stderr

    without_schedule = file.read_text()
    file.write_text(without_schedule.replace("# schedule:", "schedule:"))
    assert typed("prefect deploy --all", second).returncode == 0
    nightly = {each["id"] for each in records(station.url, "deployments") if each["schedules"]}
    assert {run["deployment_id"] for run in eventually(lambda: scheduled(station))} == nightly

    file.write_text(without_schedule)
    command = "prefect deployment run extract-features -p config=only-here.yaml"
    with running_up(second):
        assert not scheduled(station)
        assert not any(each["schedules"] for each in records(station.url, "deployments"))
        for folder in (second, station.folder):
            (folder / "only-here.yaml").write_text((folder / "acp.yaml").read_text())
            done = typed(f"{command} --watch --watch-interval 1", folder)
            (folder / "only-here.yaml").unlink()
            assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("content", ["", "deployments: [", "deployments: [default]", "- name: default"])
def test_a_damaged_prefect_file_is_named(tmp_path, content):
    (tmp_path / "prefect.yaml").write_text(content)
    with pytest.raises(UserError, match=r"prefect\.yaml"), project_file(None, tmp_path):
        pass
