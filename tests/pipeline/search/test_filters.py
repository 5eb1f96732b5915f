from datetime import date

import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.search.searcher import Searcher


@pytest.fixture(scope="module")
def found(library):
    searcher = Searcher(library.plan())
    (query,) = searcher.embed_texts(["a red circle"])
    return lambda top=99, **filters: [hit.id for hit in searcher.rank(query, top, **filters)]


def test_a_filter_applies_before_the_cut_and_keeps_the_order(found):
    videos = [name for name in found() if ".mp4" in name]
    assert found(3, type="video") == videos[:3] != found(3)
    assert found(type="image") == [name for name in found() if name not in videos]
    assert found(type=None, folder="", after=None) == found()


def test_a_folder_is_named_from_anywhere_and_is_not_the_start_of_another(
    found, library, tmp_path, monkeypatch
):
    (tmp_path / "link").symlink_to(library.folder / "target/2021")
    monkeypatch.chdir(library.folder)
    for folder in ("2021", "2021/", "target/2021", library.folder / "target/2021", tmp_path / "link"):
        assert found(folder=folder) == ["2021/copy.png"]
    assert found(folder=["2019", "2021 b"]) == ["2019/trip/copy.png", "2021 b/own.jpg"]
    assert found(folder=".") == found()


@pytest.mark.parametrize(
    ("after", "before", "names"),
    [
        (None, "2021", ["2019/trip/copy.png"]),
        ("2021", "2022", ["2021/copy.png", "2021 b/own.jpg"]),
        ("2021-06-30", date(2021, 7, 1), ["2021 b/own.jpg"]),
        ("2019-07-01T12:01", "2021-06", ["2021/copy.png"]),
        ("1990", "1991", []),
    ],
)
def test_after_takes_its_day_and_before_does_not(found, after, before, names):
    assert found(after=after, before=before) == names


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"type": "photo"}, "image or video"),
        ({"folder": "202"}, "folder 202"),
        ({"after": "30/06/2021"}, "2024-06-30"),
        ({"before": "2021-13"}, "`before`"),
        ({"after": "2021-06-30", "before": "2021-06-30"}, "the next one"),
    ],
)
def test_a_mistaken_filter_is_refused(found, filters, message):
    with pytest.raises(UserError, match=message):
        found(**filters)
