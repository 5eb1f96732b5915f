import time
from datetime import date

import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.search.searcher import Searcher
from tests.library import reindex
from tests.projects import shape, write_video


@pytest.fixture(scope="module")
def found(library):
    searcher = Searcher(library.plan())
    return lambda top=99, **filters: [hit.id for hit in searcher.search("a red circle", top, **filters)]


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


@pytest.fixture
def set_zone(monkeypatch):
    def set_zone(zone):
        monkeypatch.setenv("TZ", zone)
        time.tzset()

    yield set_zone
    monkeypatch.undo()
    time.tzset()


def test_a_date_in_utc_goes_by_the_clock_at_the_search_and_a_cameras_does_not(
    finished_once, tmp_path, set_zone
):
    project, picture = finished_once.copy(tmp_path / "copy"), shape("black", "circle")
    write_video(
        project.folder / "target/utc.mp4", [picture] * 4, metadata={"creation_time": "2015-06-30T22:00:00Z"}
    )
    exif = picture.getexif()
    exif.get_ifd(0x8769)[0x9003] = "2015:06:30 22:00:00"
    picture.save(project.folder / "target/camera.jpg", exif=exif)
    reindex(project)
    searcher = Searcher(project.plan())
    for zone, june, july in ("EST5", ["camera.jpg", "utc.mp4"], []), ("JST-9", ["camera.jpg"], ["utc.mp4"]):
        set_zone(zone)
        assert sorted(hit.id for hit in searcher.search("a circle", before="2015-07")) == june
        assert [hit.id for hit in searcher.search("a circle", after="2015-07", before="2016")] == july
    assert len(searcher.search("a circle", 99, after="0001", before="9999")) == 14
