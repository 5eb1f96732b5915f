"""What each command prints. They run in this process, which spares loading the models again."""

import csv
import io
import json
import shlex

import h5py
import pytest
from click.testing import CliRunner

from acp_retrieval.errors import UserError
from acp_retrieval.flows.cli.commands import acp
from tests.projects import shape


@pytest.fixture
def typed(finished, monkeypatch):
    monkeypatch.chdir(finished.folder)
    return lambda line: CliRunner().invoke(acp, shlex.split(line), catch_exceptions=False)


@pytest.mark.parametrize("words", ["'a red circle'", "a red circle", "acp.yaml --top 3 'a red circle'"])
def test_search_takes_its_text_with_or_without_a_config(typed, finished, words):
    hits = json.loads(typed(f"search {words} --top 3 --json").stdout)
    assert len(hits) == 3
    assert hits[0].keys() == {"id", "path", "score"}
    assert hits[0]["path"] == str(finished.folder / "target" / "red-circle.png")


@pytest.mark.parametrize(
    "line",
    ["search", "search acp.yaml", "search ' '", "search acp.yaml dog --queries q.txt", "export acp.yaml"],
)
def test_a_missing_argument_is_not_taken_from_the_config(typed, line):
    assert typed(line).exit_code == 2


def test_a_file_of_queries_gives_csv_or_json(typed, finished):
    (finished.folder / "q.txt").write_text("a red circle\n=a blue square\n")
    rows = list(csv.DictReader(io.StringIO(typed("search --queries q.txt -k 1").stdout)))
    assert [(row["query"], row["id"]) for row in rows] == [
        ("a red circle", "red-circle.png"),
        ("'=a blue square", "blue-square.png"),
    ]
    assert typed("search acp.yaml --queries q.txt -k 2 -o out.json").stdout == ""
    assert [len(answer["results"]) for answer in json.loads((finished.folder / "out.json").read_text())] == [
        2,
        2,
    ]


def test_results_do_not_overwrite_the_queries(typed, finished):
    (finished.folder / "q.csv").write_text("query\na red circle\n")
    with pytest.raises(UserError, match="overwrite"):
        typed("search --queries q.csv -o q.csv")


def test_index_makes_a_new_file_searchable_and_prints_its_name_as_text(typed, finished):
    shape("red", "circle", margin=3).save(finished.folder / "target" / "[bold]\x1b[31m\nnew.png")
    (finished.folder / "target" / "\x1b]0;bad\a.png").write_text("not a picture")
    indexed = typed("index --set max_failed=0.5").stdout
    assert "\\x1b]0;bad\\x07.png" in indexed
    assert "acp search --set max_failed=0.5 " in indexed
    found = typed("search a red circle -k 13").stdout
    assert "[bold]\\x1b[31m\\nnew.png" in found
    assert len(found.splitlines()) == 13


def test_json_is_alone_on_standard_output(typed):
    assert json.loads(typed("evaluate --json").stdout)["queries"] == 12
    assert json.loads(typed("check --json").stdout)["target"]["items"] == 12
    stages = json.loads(typed("status --set train.seed=1 --json").stdout)["stages"]
    states = {stage["name"]: stage["state"] for stage in stages}
    assert (states["target-features"], states["train"]) == ("done", "stale")


def test_export_writes_the_named_file(typed, finished):
    assert typed("export out.h5").exit_code == 0
    with h5py.File(finished.folder / "out.h5") as file:
        assert len(file["target/ids"]) == 12


def test_clean_deletes_only_when_told_to(typed, finished):
    finished.run("train.seed=1")
    finished.run()
    before = set(finished.workdir.rglob("*"))
    assert "an earlier output of train" in typed("clean").stdout
    assert set(finished.workdir.rglob("*")) == before
    assert "Freed" in typed("clean --yes").stdout
    assert set(finished.workdir.rglob("*")) < before
    assert typed("clean").stdout == "Nothing to free.\n"
