import pytest


@pytest.fixture(scope="session")
def paper_checkpoints(tmp_path_factory):
    from tests.features.checkpoints import write_paper_checkpoints

    return write_paper_checkpoints(tmp_path_factory.getbasetemp() / "paper-checkpoints")
