import pytest

from acp_retrieval.features.errors import UserError
from acp_retrieval.flows.cli.describe import describe_comparison
from acp_retrieval.pipeline.commands.compare import compare, summarise
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.evaluation.queries import DIRECTIONS, MEASURES
from acp_retrieval.pipeline.search.pointer import open_index


def test_the_default_row_is_what_a_run_gives_and_the_index_is_left_alone(finished):
    metrics = finished.run("train.steps=3")["evaluate"].metrics
    index = open_index(finished.plan()).output
    found = compare(finished.plan("train.steps=3"), Host(), seeds=1)
    rows = {row["name"]: row for row in found["rows"]}
    assert rows.keys() >= {"source-only", "coral", "mmd", "dann", "acp", "acp-plus without L_t"}
    for direction in DIRECTIONS:
        assert {name: value["mean"] for name, value in rows["acp-plus"][direction].items()} == metrics[
            direction
        ]
    assert len(describe_comparison(found).splitlines()) == len(rows) + 2
    assert open_index(finished.plan()).output == index


def test_the_spread_is_the_sample_standard_deviation():
    runs = [dict.fromkeys(DIRECTIONS, dict.fromkeys(MEASURES, value)) for value in (1, 3, 5)]
    assert summarise(runs)["visual_to_text"]["r5"] == {"mean": 3, "std": 2}


def test_comparing_needs_evaluation_captions(project):
    with pytest.raises(UserError, match=r"evaluation\.captions"):
        compare(project.plan("evaluation=null"), Host())
