import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from acp_retrieval.flows.prefect.server import api_url, free_port
from tests.flows.programs import add_own_packages, running_up, typed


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
    """One server and worker for all tests."""
    folder = finished_once.copy(tmp_path_factory.mktemp("station") / "my project").folder
    add_own_packages(folder)
    assert typed("acp init", folder).returncode == 0
    port, settings = free_port(), folder / "prefect.toml"
    settings.write_text(settings.read_text().replace("4200", str(port)))
    with running_up(folder):
        yield Station(folder, api_url(port), {"PREFECT_API_URL": api_url(port)})
