"""Real `acp run` processes that are stopped, or get in each other's way."""

import json
import resource
import signal

from acp_retrieval.flows.prefect.server import api_url, free_port
from benchmarks.faults import differences, interrupt, leftovers, outcome, started
from tests.flows.programs import PATIENCE, typed


def test_two_runs_at_once_finish_what_killed_runs_began(project, finished_once, tmp_path, station):
    no_server = {"PREFECT_API_URL": api_url(free_port())}
    killed = interrupt(project, no_server, signal.SIGKILL, lambda stage: stage == "source-features")
    assert killed.code == -signal.SIGKILL
    assert leftovers(str(project.folder)) == []

    stopped = interrupt(project, station.environment, signal.SIGINT, lambda stage: stage == "text-keels")
    assert stopped.code == 130
    assert stopped.output.splitlines()[-1].startswith("Interrupted.")
    assert "Traceback" not in stopped.output

    with started(project, station.environment) as first, started(project, station.environment) as second:
        outputs = [process.communicate(timeout=PATIENCE)[0] for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), outputs
    assert sum("Waiting for another run" in output for output in outputs) == 1
    assert all("source-features    cached" in output for output in outputs)
    assert leftovers(str(project.folder)) == []
    assert differences(outcome(project), outcome(finished_once.copy(tmp_path / "unbroken"))) == []


def test_a_full_disk_gives_one_message_and_the_next_run_finishes(finished, station):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    expected = outcome(finished)
    full = typed("acp run --force index", finished.folder, station.environment, preexec_fn=limit_files)
    assert full.returncode == 1
    assert full.stderr.splitlines()[-1].startswith("error: Cannot write")

    again = typed("acp run --json", finished.folder, station.environment)
    assert json.loads(again.stdout)["report"] == str(finished.workdir / "report.html")
    assert differences(outcome(finished), expected) == []
