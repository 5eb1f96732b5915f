import csv
import io
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.search.hits import Hit
from acp_retrieval.pipeline.search.queries import read_queries, write_results

QUERIES = ["a dog, wet", "NA", "café"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.txt", "a dog, wet\nNA\ncafé"),
        ("q.txt", "\ufeffa dog, wet \r\n\r\nNA\r\ncafé\r\n"),
        ("q.csv", '"a dog, wet"\nNA\ncafé\n'),
        ("q.CSV", 'id, Query \n1,"a dog, wet"\n,\n2,NA\n3,café\n'),
        ("q.csv", "id;text\n1;a dog, wet\n2;NA\n3;café\n"),
        ("q.csv", "query\na dog, wet\nNA\ncafé\n"),
        ("q.tsv", "caption\tid\na dog, wet\t1\nNA\t2\ncafé\t3\n"),
        ("q.csv", "Nr;Suche\n1;a dog, wet\n2;NA\n3;café\n"),
        ("q.csv", "Meine Suchen;\n\nNr;Suche\nq1;a dog, wet\nq2;NA\n;\nq3;café\n"),
        ("q.csv", "id\tquery\n1\ta dog, wet\n2\tNA\n3\tcafé\n"),
        ("q.csv", "1\ta dog, wet\n2\tNA\n3\tcafé\n"),
        ("q.csv", "Queries\ntitle|query\nx|a dog, wet\ny|NA\nz|café\n"),
        ("q.csv", "1,a dog, wet\n2,NA\n3,café\n"),
        ("q.csv", "a dog, wet\nNA\ncafé\n"),
        ("q.json", '["a dog, wet", "NA", "café"]'),
    ],
)
def test_queries_are_read_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_queries(tmp_path / name) == QUERIES


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q.txt", b"\n \n", "no queries"),
        ("q.txt", "a dog".encode("utf-16"), "UTF-8"),
        ("q.csv", b"pet,a dog\npet,a cat\n", "several columns"),
        ("q.csv", b"Thema\tSuche\nTier\tein Hund\n", "several columns"),
        ("q.csv", b"query,id\na dog, wet,1\n", "line 2.*double quotes"),
        ("q.csv", b"Nr;Suche\nNaN;Hund\n2;Katze\n", "several columns"),
        ("q.csv", b"Nr;Suche\n1;\n2;\n3;\n", "only numbers"),
        ("q.json", b'{"a": 1}', "list of queries"),
        ("q.json", b'["a",\n]', "line"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read_queries(tmp_path / name)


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


def test_the_csv_marks_an_offline_hit():
    stream, hits = io.StringIO(), [Hit("a", "a", 1, None, None, 0, offline=away) for away in (True, False)]
    write_results(["a dog"], [hits], stream, "csv")
    assert [row["offline"] for row in csv.DictReader(stream.getvalue().splitlines())] == ["true", ""]
