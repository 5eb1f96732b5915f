"""Searching while the first run is still under way."""

import shutil

import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.flows.cli.describe import describe_status
from acp_retrieval.pipeline.catalogue import build
from acp_retrieval.pipeline.commands.evaluate import evaluate
from acp_retrieval.pipeline.commands.status import status
from acp_retrieval.pipeline.engine import shards
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.search.pointer import open_index
from acp_retrieval.pipeline.search.searcher import Searcher
from acp_retrieval.pipeline.workflow import open_run, reindex
from tests.image_text import write_image_text_model
from tests.projects import shape

TINY = ("experts=[./tiny]",)


@pytest.fixture(autouse=True)
def small_shards(project, monkeypatch):
    write_image_text_model(project.folder / "tiny")
    monkeypatch.setattr(shards, "SHARD_GFLOPS", 500)


def stopped(project, after):
    """Run until `after` shards are done."""
    ran = []

    def run_shards(planned, tick):
        for shard in planned:
            if len(ran) == after:
                raise KeyboardInterrupt
            ran.append(shard)
            yield shards.extract_shard(shard)

    with pytest.raises(KeyboardInterrupt):
        project.run(*TINY, host=Host(run_shards=run_shards))


def test_the_first_shard_is_searchable_and_marked_and_the_end_is_the_same(project):
    stopped(project, after=1)
    plan = project.plan(*TINY)
    searcher = Searcher(plan)
    assert 0 < len(searcher.search("a circle", 99)) == status(plan)["partial"]["items"] < 12
    assert "partial" in searcher.notices[0]
    assert "of 12 items" in describe_status(status(plan))
    with pytest.raises(UserError, match="partial"):
        evaluate(plan, Host())
    with open_run(plan, Host()) as run, pytest.raises(UserError, match="partial"):
        reindex(run)

    project.run(*TINY)
    resumed = open_index(plan)
    assert (resumed.partial, status(plan)["partial"], len(resumed)) == (None, None, 12)
    assert not list(project.workdir.glob(".partial*"))
    shutil.rmtree(project.workdir)
    project.run(*TINY)
    assert open_index(plan).output == resumed.output


def test_a_partial_index_never_replaces_a_whole_one(project):
    project.run(*TINY)
    whole = open_index(project.plan(*TINY)).output
    for margin in range(5):
        shape("black", "circle", margin=margin).save(project.folder / f"target/new{margin}.png")
    stopped(project, after=1)
    assert open_index(project.plan(*TINY)).output == whole


def test_a_large_target_is_searchable_before_it_is_catalogued(project, monkeypatch):
    monkeypatch.setattr(build, "LARGE_FILES", 5)

    def stop(stage, done, total):
        if stage == "catalogue":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), open_run(project.plan(*TINY), Host(progress=stop), early=True):
        pass
    searcher = Searcher(project.plan(*TINY))
    assert len(searcher.search("a circle", 99)) == 5
    assert "the first 5 items" in searcher.notices[0]


def test_a_resumed_run_does_not_shrink_the_partial_index(project, monkeypatch):
    stopped(project, after=4)
    before = open_index(project.plan(*TINY)).partial
    monkeypatch.setattr(build, "LARGE_FILES", 5)
    with open_run(project.plan(*TINY), Host(), early=True):
        assert open_index(project.plan(*TINY)).partial == before
