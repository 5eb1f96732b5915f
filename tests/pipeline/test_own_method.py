"""`train.method` as an import path."""

import csv
import sys

import pytest

from acp_retrieval.errors import DataError, UserError
from acp_retrieval.pipeline.commands.compare import compare
from acp_retrieval.pipeline.commands.status import status
from acp_retrieval.pipeline.config.own_method import find_own_method
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.findings import check
from acp_retrieval.pipeline.search.searcher import Searcher
from tests.manual import ROOT, python_examples

SHORT = "train.steps=5"
OWN = "train.method=mine:losses"
WITH_A_HELPER = """\
import acp_retrieval as acp
from helpers.weights import GAP

def losses(batch):
    return acp.acp_losses(batch) | {"gap": (GAP, (batch.v_s.mean(0) - batch.v_t.mean(0)).square().sum())}
"""


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)


def scores(project, *overrides):
    project.run(SHORT, *overrides)
    return [(hit.id, hit.score) for hit in Searcher(project.plan(SHORT, *overrides)).search("a red circle")]


def test_the_manuals_methods_and_the_example_train_and_list_their_own_losses(finished):
    function, module = python_examples("own-method.md")
    write(finished.folder, {"mine.py": function, "my methods/more.py": module})
    for method, loss in {
        "mine:losses": "gap",
        "my methods/more.py:Reconstruction": "reconstruction",
        f"{ROOT}/examples/pseudo_pairs.py:losses": "pseudo pairs",
    }.items():
        assert finished.run(f"train.method={method}", SHORT)["evaluate"].metrics["method"] == method
        with (finished.workdir / "training-steps.csv").open(encoding="utf-8-sig") as table:
            assert all(float(row[loss]) > 0 for row in csv.DictReader(table))
    assert "mine" not in sys.modules and not list(finished.folder.rglob("__pycache__"))


def test_a_method_that_adds_nothing_is_acp_and_its_options_reach_it(finished):
    write(finished.folder, {"mine.py": python_examples("own-method.md")[0]})
    plain = scores(finished, "train.method=acp")
    assert scores(finished, OWN, "train.options.weight=0") == plain
    assert scores(finished, OWN, "train.options.weight=1e3") != plain


def test_options_arrive_as_what_they_look_like(project):
    options = project.plan(OWN, "train.options={a: 3, b: 1e-3, c: true, d: hard, e: [1, no]}").train.options
    assert repr(options) == repr({"a": 3, "b": 0.001, "c": True, "d": "hard", "e": [1, False]})


def test_editing_the_method_or_what_it_imports_trains_again_and_extracts_nothing(finished):
    write(finished.folder, {"mine.py": WITH_A_HELPER, "helpers/weights.py": "GAP = 000", "notes.py": ""})
    before = scores(finished, OWN)
    write(finished.folder, {"notes.py": "EDITED = True"})
    assert finished.run(SHORT, OWN)["train"].cached
    write(finished.folder, {"helpers/weights.py": "GAP = 900"})
    (stage,) = (stage for stage in status(finished.plan(SHORT, OWN))["stages"] if stage["name"] == "train")
    assert "the source of `train.method`" in stage["reason"]
    results = finished.run(SHORT, OWN)
    assert (results["train"].cached, results["source-features"].computed) == (False, 0)
    assert scores(finished, OWN) != before


def test_an_installed_method_is_keyed_by_its_own_package_alone(tmp_path, monkeypatch):
    files = {"lab/__init__.py": "", "lab/ours.py": "from . import part\nimport theirs", "lab/part.py": ""}
    write(tmp_path / "site", files | {"lab/unused.py": "", "theirs.py": ""})
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert find_own_method("lab.ours:losses", tmp_path).files.keys() == {"lab", "lab.ours", "lab.part"}


def test_compare_takes_it_as_a_row_that_equals_a_run(finished):
    write(finished.folder, {"mine.py": WITH_A_HELPER, "helpers/weights.py": "GAP = 900"})
    _, own = compare(finished.plan(SHORT), Host(), seeds=1, rows=["acp", "mine:losses"])["rows"]
    ran = finished.run(SHORT, OWN)["evaluate"].metrics["text_to_visual"]
    assert own["name"] == "mine:losses"
    assert {name: value["mean"] for name, value in own["text_to_visual"].items()} == pytest.approx(ran)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "there is no module `mine`"),
        ({"mine.py": "def loses(batch): pass"}, "Did you mean 'loses'"),
        ({"mine.py": "def losses(batch)"}, "cannot be imported.*line 1"),
        ({"mine.py": "import not_installed"}, "cannot be imported.*not_installed"),
    ],
)
def test_a_method_that_cannot_be_imported_is_refused_before_any_extraction(project, files, message):
    write(project.folder, files)
    for attempt in (lambda: check(project.plan(OWN)), lambda: project.run(OWN)):
        with pytest.raises(UserError, match=message):
            attempt()
    assert not list(project.folder.rglob("*.h5"))


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("batch.v_s.sum()", "losses by name"),
        ("{'each': batch.v_s.sum(1)}", "`each`.*one number"),
        ("{'fixed': batch.y.sum()}", "nothing can be learnt"),
    ],
)
def test_what_is_not_a_loss_is_explained(finished, returned, message):
    write(finished.folder, {"mine.py": f"def losses(batch): return {returned}"})
    with pytest.raises(DataError, match=message):
        finished.run(OWN)
