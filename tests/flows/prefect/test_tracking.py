import asyncio
import json
import socket

import pytest

import acp_retrieval
from acp_retrieval.errors import DownloadError, UserError
from acp_retrieval.flows.prefect.server import LOOPBACK, api_url
from acp_retrieval.pipeline.stages import features
from acp_retrieval.pipeline.workflow import STAGES
from tests.flows.programs import records, task_states
from tests.image_text import write_image_text_model


@pytest.fixture(autouse=True)
def on_the_station(station, monkeypatch):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setattr("acp_retrieval.flows.prefect.tracking.DOWNLOAD_RETRY_SECONDS", (0.01, 0.01))
    with temporary_settings({PREFECT_API_URL: station.url}):
        yield


def fail_caption_stage(monkeypatch, error, times):
    calls, real = [], features.extract_texts

    def unreliable(*arguments):
        calls.append(arguments)
        if len(calls) <= times:
            raise error
        return real(*arguments)

    monkeypatch.setattr(features, "extract_texts", unreliable)
    return calls


def test_a_failed_download_is_tried_again(finished, monkeypatch, capsys):
    calls = fail_caption_stage(monkeypatch, DownloadError("no network"), times=2)
    assert acp_retrieval.extract(finished.path)[-1].name == "caption-features"
    assert len(calls) == 3
    assert capsys.readouterr().err.count("Trying again") == 2


@pytest.mark.parametrize(
    ("error", "attempts"),
    [(DownloadError("no network"), 3), (UserError("wrong key"), 1), (KeyError("bug"), 1)],
)
def test_a_stage_that_fails_for_good_raises_its_own_error(finished, station, monkeypatch, error, attempts):
    calls = fail_caption_stage(monkeypatch, error, times=99)
    with pytest.raises(type(error)) as raised:
        acp_retrieval.extract(finished.path)
    assert raised.value is error
    assert len(calls) == attempts
    run = records(station.url, "flow_runs")[-1]
    assert run["state_type"] == "FAILED"
    assert error.args[0] in run["state"]["message"]
    assert task_states(station.url, run, 4)["caption-features"] == "Failed"


def test_run_is_both_flows_and_shows_unreadable_files(finished, station):
    (finished.folder / "target" / "broken.jpg").write_text("not a picture")
    results = acp_retrieval.run(finished.path, "max_failed=0.5")
    extraction, training = records(station.url, "flow_runs")[-2:]
    assert extraction["parameters"]["overrides"] == ["max_failed=0.5"]
    names = [*task_states(station.url, extraction, 4), *task_states(station.url, training, 7)]
    assert sorted(names) == sorted(result.name for result in results)
    tables = [
        artifact for artifact in records(station.url, "artifacts", extraction) if artifact["type"] == "table"
    ]
    assert [row["id"] for table in tables for row in json.loads(table["data"])] == ["broken.jpg"]


def test_a_run_finishes_when_its_server_does_not_answer(finished, monkeypatch, capsys):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setattr("acp_retrieval.flows.prefect.recording.is_local", lambda url: False)
    with socket.socket() as deaf:
        deaf.bind((LOOPBACK, 0))
        with temporary_settings({PREFECT_API_URL: api_url(deaf.getsockname()[1])}):
            results = acp_retrieval.run(finished.path)
    assert [result.name for result in results] == [
        stage.name for stage in STAGES if stage.applies(finished.plan())
    ]
    assert "Going on without a record in Prefect" in capsys.readouterr().err


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::pytest.PytestUnraisableExceptionWarning")
def test_flows_run_under_a_notebooks_event_loop(finished, station):
    async def cell():
        return acp_retrieval.extract(finished.path)

    assert len(asyncio.run(cell())) == 4
    assert set(task_states(station.url, records(station.url, "flow_runs")[-1], 4).values()) == {"Cached"}


def test_the_artifacts_name_the_method_that_was_used(project, station):
    write_image_text_model(project.folder / "model")
    acp_retrieval.train(project.path, ["experts=[model]", "source=null", "train.feedback=0"])
    artifacts = records(station.url, "artifacts", records(station.url, "flow_runs")[-1])
    (metrics,) = (json.loads(each["data"]) for each in artifacts if each["key"] == "metrics")
    assert metrics[0]["train.method"] == "zero-shot"
