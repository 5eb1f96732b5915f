"""`format-1/` is a project as `acp run` left it at 7f5a63e, with that release's answers to two queries.

It must never be written again: it stands for what users have on their disks.
"""

import json
import shutil
from pathlib import Path

import h5py
import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.commands.clean import unused
from acp_retrieval.pipeline.commands.evaluate import evaluate
from acp_retrieval.pipeline.commands.status import status
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.search.searcher import Searcher
from acp_retrieval.pipeline.workflow import open_run, reindex
from tests.projects import EXPERT, Project, shape


@pytest.fixture
def released(tmp_path):
    return Project(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "project"))


def test_it_searches_and_evaluates_as_before(released):
    searcher = Searcher(released.plan())
    for query, scores in json.loads((released.folder / "answers.json").read_text()).items():
        hits = searcher.search(query)
        assert [hit.id for hit in hits] == list(scores)
        assert [hit.score for hit in hits] == pytest.approx(list(scores.values()), abs=1e-4)
        assert all(Path(hit.path).is_relative_to(released.folder) for hit in hits)
    assert searcher.notices == []
    assert [hit.time > 0 for hit in hits if "time" in hit.as_json()] == [True]
    (before,) = released.workdir.glob("stages/evaluate/*/metrics.json")
    expected = json.loads(before.read_text())["text_to_visual"]
    assert evaluate(released.plan(), Host())["text_to_visual"].items() >= expected.items()


def test_only_its_video_is_extracted_again(released):
    states = {stage["name"]: stage["state"] for stage in status(released.plan())["stages"]}
    assert states == dict.fromkeys(states, "stale") | {"group-labels": "pending"}
    results = released.run()
    assert [results[f"{name}-features"].computed for name in ("source", "target", "caption")] == [0, 1, 0]
    assert {stage["state"] for stage in status(released.plan())["stages"]} == {"done"}


def test_its_model_indexes_new_files(released):
    shape("black", "square").save(released.folder / "target/new.png")
    with open_run(released.plan(), Host()) as run:
        reindex(run)
    assert len(Searcher(released.plan()).search("a black square")) == 5


def test_its_model_is_refused_for_new_files_when_its_shards_hold_other_weights(released, monkeypatch):
    monkeypatch.setattr("acp_retrieval.features.store.file_digest", lambda path: path.stem)
    for path in released.workdir.glob(f"store/{EXPERT.replace('/', '_')}*/*/*.h5"):
        with h5py.File(path, "r+") as shard:
            shard.attrs["provenance"] = json.dumps({"revision": "0" * 40})
    with open_run(released.plan(), Host()) as run, pytest.raises(UserError, match="acp run"):
        reindex(run)


def test_cleaning_spares_all_of_it_even_after_a_trial(released):
    kept = {path for path in released.workdir.rglob("*") if path.suffix in (".h5", ".safetensors")}
    assert unused(released.plan()) == []
    released.run("train.seed=1")
    assert not {entry.path for entry in unused(released.plan())} & (kept | {path.parent for path in kept})
