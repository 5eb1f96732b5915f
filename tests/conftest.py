import os

import pytest
from hypothesis import settings

from tests.library import make_library
from tests.projects import make_project

os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# The reference libraries download by themselves, and fail on a timeout of over 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 10), 86_400))

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    """A project that has not been run."""
    return make_project(tmp_path / "project")


@pytest.fixture(scope="session")
def finished_once(tmp_path_factory):
    """A project that has been run. It is shared, so tests must not change it."""
    project = make_project(tmp_path_factory.mktemp("finished") / "project")
    project.run()
    return project


@pytest.fixture
def finished(finished_once, tmp_path):
    """A test's own copy of a project that has been run."""
    project = finished_once.copy(tmp_path / "project")
    project.run()
    return project


@pytest.fixture(scope="session")
def library(finished_once, tmp_path_factory):
    """The finished project with videos, copies and dated folders added to its index. It is shared."""
    return make_library(finished_once.copy(tmp_path_factory.mktemp("library") / "project"))


@pytest.fixture
def untried(monkeypatch):
    """A process that has tried no device and no operator yet."""
    from acp_retrieval.features.kernels import onednn, trials

    def forget():
        for trial in (trials._find_gpu, trials._trial, trials._try_operators):
            trial.cache_clear()

    monkeypatch.setattr(onednn, "failures", {})
    forget()
    yield
    forget()
