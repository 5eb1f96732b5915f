import csv
import io
import json

import pytest
from click.testing import CliRunner

from acp_retrieval.errors import UserError
from acp_retrieval.flows.cli.commands import acp
from acp_retrieval.flows.cli.tables import Table, csv_table, markdown_table
from acp_retrieval.pipeline.search.searcher import Searcher


def printed(project, command, *options):
    return (
        CliRunner()
        .invoke(acp, [command, str(project.path), *map(str, options)], catch_exceptions=False)
        .stdout
    )


def test_runs_lists_each_result_once_with_the_settings_that_differ_even_after_cleaning(finished):
    metrics = finished.run("train.hubness=2")["evaluate"].metrics
    finished.run()
    printed(finished, "clean", "--yes")
    first, second = json.loads(printed(finished, "runs", "--json"))
    assert [(run["settings"], run["current"]) for run in (first, second)] == [
        ({"train.hubness": None}, True),
        ({"train.hubness": 2}, False),
    ]
    assert second["metrics"] == metrics
    rows = list(csv.DictReader(io.StringIO(printed(finished, "runs", "--csv"))))
    assert [row["train.hubness"] for row in rows] == ["default", "2.0"]
    assert float(rows[1]["T→V R@1"]) == pytest.approx(metrics["text_to_visual"]["r1"], abs=1e-3)
    assert "train.hubness" in printed(finished, "runs")


def test_runs_says_when_there_are_none(project):
    assert "no results yet" in printed(project, "runs")
    assert printed(project, "runs", "--json") == "[]\n"


@pytest.mark.parametrize(("name", "lines"), [("table.csv", 3), ("table.md", 7)])
def test_compare_writes_the_chosen_rows_and_overwrites_only_its_own_tables(finished, name, lines):
    options = ("--seeds", 1, "--set", "train.steps=1", "--rows", "source-only,acp", "--output")
    for _ in range(2):
        printed(finished, "compare", *options, finished.folder / name)
    assert len((finished.folder / name).read_text().splitlines()) == lines
    with pytest.raises(UserError, match="a file of yours"):
        printed(finished, "compare", *options, finished.folder / "source.csv")


def test_a_users_text_stays_text_and_a_number_stays_a_number():
    table = Table(["a", "b"], [["=1|<b>\n", -0.5]], "")
    assert list(csv.reader(io.StringIO(csv_table(table))))[1] == ["'=1|<b>\n", "-0.5"]
    assert markdown_table(table).splitlines()[2] == r"| =1\|\<b\> | -0.5 |"


def test_evaluate_writes_the_rank_at_which_a_search_finds_each_querys_item(finished):
    for name in ("ranks.csv", "ranks.json") * 2:
        printed(finished, "evaluate", "--output", finished.folder / name)
    records = json.loads((finished.folder / "ranks.json").read_text())
    with (finished.folder / "ranks.csv").open(encoding="utf-8-sig") as table:
        assert list(csv.DictReader(table, quoting=csv.QUOTE_NONNUMERIC)) == records
    searcher = Searcher(finished.plan())
    for key, adapted in (("rank", True), ("unadapted_rank", False)):
        found = searcher.search_many([record["query"] for record in records], 12, adapted=adapted)
        places = [[hit.id for hit in hits] for hits in found]
        expected = [1 + ids.index(record["id"]) for ids, record in zip(places, records, strict=True)]
        assert [record[key] for record in records] == expected and len(expected) == 12
    with pytest.raises(UserError, match=r"target\.csv"):
        printed(finished, "evaluate", "--output", finished.folder / "target.csv")
