import pytest

from acp_retrieval.features.kernels import onednn, trials


@pytest.fixture
def untried(monkeypatch):
    """A process that has tried no device and no operator yet."""

    def forget():
        for trial in (trials._find_gpu, trials._trial, trials._try_operators):
            trial.cache_clear()

    monkeypatch.setattr(onednn, "failures", {})
    forget()
    yield
    forget()
