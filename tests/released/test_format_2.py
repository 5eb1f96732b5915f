"""`format-2/` is a project as `acp run` left it at 7f9a15c, with that release's answers to some queries.

It must never be written again: it stands for what users have on their disks.
"""

import json
import shutil
from pathlib import Path

import pytest

from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.catalogue import scanner
from acp_retrieval.pipeline.collections import folder, stamps
from acp_retrieval.pipeline.commands.clean import doubts, free, unused
from acp_retrieval.pipeline.commands.status import runs, status
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.search.searcher import Searcher
from tests.library import reindex
from tests.pipeline.catalogue.folders import catalogue_of
from tests.projects import Project, shape


@pytest.fixture
def released(tmp_path):
    return Project(shutil.copytree(Path(__file__).with_name("format-2"), tmp_path / "project"))


def assert_answers_as_released(project, retrained=False):
    """The model's scores are the same, or once it is retrained their order. A taught name finds its item."""
    searcher, answers = Searcher(project.plan()), json.loads((project.folder / "answers.json").read_text())
    for query, scores in answers.items():
        assert searcher.search(query)[0].id == next(iter(scores))
    found = {hit.id: hit.score for hit in searcher.search("a red circle")}
    assert list(found) == list(answers["a red circle"])
    assert retrained or found == pytest.approx(answers["a red circle"], abs=1e-4)
    assert searcher.notices == []


def test_it_searches_as_before_and_lists_its_result(released):
    assert_answers_as_released(released)
    assert [(run["current"], run["items"], run["captions"]) for run in runs(released.plan())] == [
        (True, 7, 3)
    ]


def test_a_run_extracts_nothing_again(released):
    assert {stage["reason"] for stage in status(released.plan())["stages"]} == {"an earlier release ran it"}
    results = released.run()
    assert all(results[name].cached for name in results if name.endswith(("features", "keels")))
    assert {stage["state"] for stage in status(released.plan())["stages"]} == {"done"}
    assert runs(released.plan())[0]["made"].startswith("2027-01-02")
    assert_answers_as_released(released, retrained=True)


def test_its_model_indexes_new_files(released):
    shape("purple", "square").save(released.folder / "target/new.png")
    reindex(released)
    assert "new.png" in [hit.id for hit in Searcher(released.plan()).search("a purple square")]


def test_cleaning_frees_nothing_that_it_needs_before_or_after_a_run(released):
    assert (unused(released.plan()), doubts(released.plan())) == ([], [])
    released.run()
    freed = {entry.path.name for entry in free(released.plan(), Host(), unused(released.plan()))}
    assert {"claimants.json", "results.json", "probes-2.json"} <= freed
    assert all(result.cached for result in released.run().values())
    assert_answers_as_released(released, retrained=True)


def test_its_files_are_not_hashed_again(released, monkeypatch):
    """A checkout gives the files a new place and new times, so both are made to look as they were."""
    tables = released.plan().store / "fingerprints"
    table = (tables / f"files-{digest(ascii(Path('/tmp/project/target')))}.json").rename(
        tables / f"files-{digest(ascii(released.folder / 'target'))}.json"
    )
    entries = json.loads(table.read_text())["entries"]
    then = {
        (released.folder / "target" / name.strip("'")).stat().st_ino: stamps.STAMP.pack(*entry[1:4])
        for name, entry in entries.items()
        if name != "/"
    }
    for module in (folder, scanner):
        monkeypatch.setattr(module, "stamp", lambda status: then[status.st_ino])
    monkeypatch.setattr(scanner, "_hash", None)
    plan = released.plan("source=null", "preset=siglip", "experts=null")
    items = catalogue_of(plan).target.items
    assert {item.id: item.content for item in items} == {
        name.strip("'"): entry[0] for name, entry in entries.items() if name != "/"
    }
