import os
import time

import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.features.decoding.pieces import Failure
from acp_retrieval.pipeline.collections import stamps
from acp_retrieval.pipeline.collections.folder import Folder
from acp_retrieval.pipeline.commands.status import status
from acp_retrieval.pipeline.engine import cache, shards
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.search.pointer import open_index
from acp_retrieval.pipeline.stages import features
from acp_retrieval.pipeline.workflow import open_run, reindex
from tests.image_text import write_image_text_model
from tests.pipeline.catalogue.folders import configure, put
from tests.projects import COLOURS, Project, shape


@pytest.fixture
def ran(tmp_path, monkeypatch):
    """A zero-shot project, with a file that cannot be decoded, whose files settle at once."""
    monkeypatch.setattr(stamps, "SETTLED_NANOSECONDS", 0)
    put(
        tmp_path,
        {"target/bad.jpg": "junk", "queries.csv": "".join(f"{each}.bmp,{each}\n" for each in COLOURS)},
    )
    for colour in COLOURS:
        shape(colour, "circle").save(tmp_path / f"target/{colour}.bmp")
    write_image_text_model(tmp_path / "model")
    keys = {"workdir": "run", "max_failed": 0.5, "evaluation": {"captions": "queries.csv"}}
    configure(tmp_path, experts=[str(tmp_path / "model")], **keys)
    project = Project(tmp_path)
    return project, project.run()


def is_repeated(project, *overrides, **options):
    with open_run(project.plan(*overrides), Host(), **options) as run:
        return run.unchanged_since is not None


def test_a_rerun_lists_the_folder_once_and_gives_the_same_results(ran, monkeypatch):
    (project, first), listed, said, walk = ran, [], [], Folder.list
    monkeypatch.setattr(
        Folder, "list", lambda self, *rest: listed.append(self.root.name) or walk(self, *rest)
    )
    monkeypatch.setattr(features, "build_catalogue", None)
    second = project.run(host=Host(say=said.append))
    assert listed == ["target"]
    assert any(line.startswith("Target: 5 items") for line in said)
    assert [(each.name, each.failures, each.metrics) for each in first.values()] == [
        (each.name, each.failures, each.metrics) for each in second.values()
    ]
    assert all(each.cached for each in second.values())
    states = {(stage["state"], stage["computed"]) for stage in status(project.plan())["stages"]}
    assert (states, second["target-features"].reused) == ({("done", 0)}, 4)


def test_any_change_to_what_a_run_reads_or_leaves_ends_the_repetition(ran):
    project, _ = ran
    assert not is_repeated(project, "max_failed=0.1")
    assert not is_repeated(project, force=["index"])
    patterns = (
        "target/red.bmp",
        "queries.csv",
        "run/report.html",
        "run/store/*/*/*.h5",
        "run/stages/index/*/*.npy",
    )
    for pattern in patterns:
        assert is_repeated(project)
        path = next(project.folder.glob(pattern))
        before = path.stat()
        while path.stat().st_ctime_ns == before.st_ctime_ns:  # as an edit that keeps the size and time does
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert not is_repeated(project)
        project.run()


def test_damage_that_changed_no_time_ends_it_once_a_search_has_found_it(ran, monkeypatch):
    project, _ = ran
    index = open_index(project.plan())
    monkeypatch.setattr(cache.Output, "intact", lambda self, file: False)
    time.sleep(0.02)  # a tick of the file system's clock
    with pytest.raises(UserError, match="damaged"):
        len(index)
    assert not is_repeated(project)


def test_a_file_that_failed_for_a_passing_cause_is_tried_again(ran, monkeypatch):
    project, _ = ran
    shape("black", "square").save(project.folder / "target/new.bmp")
    with monkeypatch.context() as patch:
        patch.setattr(shards.encode, "encode_media", lambda *_: [Failure("out of memory", transient=True)])
        assert ("new.bmp", "out of memory") in project.run()["target-features"].failures
    assert project.run()["target-features"].computed == 1


def test_indexing_needs_no_source_and_is_repeated_too(ran):
    project, _ = ran
    with open_run(project.plan("source.media=unplugged"), Host(), source=False) as run:
        reindex(run)
    assert is_repeated(project, "source.media=unplugged", source=False)
