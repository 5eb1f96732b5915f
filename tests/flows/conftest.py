import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from acp_retrieval.flows.prefect.server import api_url, free_port
from benchmarks.faults import MARK, leftovers
from tests.flows.programs import BIN, PATIENCE, add_own_packages, typed


@dataclass(frozen=True)
class Station:
    """A user's folder in which `acp up` is running."""

    folder: Path
    url: str
    environment: dict


@pytest.fixture(scope="session", autouse=True)
def prefect_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PREFECT_API")]:
            patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        patch.setenv("DO_NOT_TRACK", "1")
        yield


@pytest.fixture(scope="session")
def station(finished_once, tmp_path_factory):
    """One server and worker for all tests. Stopping them is checked here too, at the end."""
    folder = finished_once.copy(tmp_path_factory.mktemp("station") / "my project").folder
    add_own_packages(folder)
    assert typed("acp init", folder).returncode == 0
    port, settings = free_port(), folder / "prefect.toml"
    settings.write_text(settings.read_text().replace("4200", str(port)))
    with (
        (folder / "up.log").open("w") as log,
        subprocess.Popen(
            [BIN / "acp", "up"],
            cwd=folder,
            env=os.environ | {MARK: str(folder)},
            stdout=subprocess.PIPE,
            stderr=log,
        ) as up,
    ):
        try:
            assert up.stdout.readline().startswith(b"Ready"), (folder / "up.log").read_text()
            yield Station(folder, api_url(port), {"PREFECT_API_URL": api_url(port)})
        finally:
            up.send_signal(signal.SIGINT)
            up.wait(PATIENCE)
    assert up.returncode == 0
    assert leftovers(str(folder), patience=0) == []
    assert "Traceback" not in (folder / "up.log").read_text()
