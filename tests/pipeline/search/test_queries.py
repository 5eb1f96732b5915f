import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.search.queries import read_queries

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
