import csv
import io
import json

from hypothesis import example, given
from hypothesis import strategies as st

from acp_retrieval.pipeline.search.hits import Hit
from acp_retrieval.pipeline.search.queries import write_results


def written(text, form):
    stream = io.StringIO(newline="")
    write_results(
        [text],
        [[Hit(text, text, -0.25, None, None, 0), Hit("v", None, -1, 0, 10, 1, 2.5, (text,))]],
        stream,
        form,
    )
    stream.seek(0)
    return stream


@given(st.text("=+-@\t\r\n \"',;aé", min_size=1))
@example('=HYPERLINK("x")')
def test_no_cell_of_the_csv_is_a_formula_and_no_text_is_lost(text):
    first, second = csv.DictReader(written(text, "csv"))
    for column in ("query", "id", "path"):
        assert not first[column].lstrip().startswith(("=", "+", "-", "@"))
        assert first[column] in (text, f"'{text}")
    assert not second["copies"].lstrip().startswith(("=", "+", "-", "@"))
    assert second["time"] == "2.5"
    assert (first["score"], first["start"], second["rank"], second["end"]) == ("-0.25", "", "2", "10")


def test_json_keeps_text_exactly():
    (answer,) = json.load(written("=1", "json"))
    assert answer["query"] == "=1"
    assert answer["results"][1] == {
        "id": "v",
        "path": None,
        "score": -1,
        "start": 0,
        "end": 10,
        "time": 2.5,
        "copies": ["=1"],
    }
