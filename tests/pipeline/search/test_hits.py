"""Moments in videos, and hits that do not repeat one another."""

import io
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

from acp_retrieval.features.decoding.pieces import Piece
from acp_retrieval.features.decoding.pool import thumbnail
from acp_retrieval.features.files import MediaFile
from acp_retrieval.pipeline.commands.export import export
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.search.hits import rest_of_scene
from acp_retrieval.pipeline.search.searcher import Searcher
from tests.features.media import difference
from tests.library import COPIES, VIDEOS, reindex
from tests.projects import shape


@pytest.fixture(scope="module")
def searcher(library):
    return Searcher(library.plan())


def test_a_two_second_clip_inside_a_longer_video_is_found_and_shown_at_its_time(searcher):
    (hit,) = searcher.search("an orange circle", 1, type="video")
    assert hit.id == "clips/joined.mp4"
    assert 23 <= hit.as_json()["time"] < 25
    shown = Image.open(io.BytesIO(thumbnail(Piece(MediaFile(hit.path), True), 64, hit.time)))
    assert difference(shown, shape("orange", "circle", "gainsboro")) < 8


def test_a_still_finds_its_moment(searcher, library):
    (hit,) = searcher.like(library.folder / "target/green-square.png", 1, type="video")
    assert hit.id == "clips/joined.mp4"
    assert hit.time >= 25


@pytest.mark.parametrize("adapted", [True, False])
def test_every_video_hit_has_a_time_and_no_picture_has(searcher, adapted):
    for hit in searcher.search("a shape", 99, adapted=adapted):
        assert ("time" in hit.as_json()) == (".mp4" in hit.id)
        assert hit.start is None or hit.start <= hit.time < hit.end


def test_windows_of_one_scene_make_one_hit_and_its_return_makes_another(searcher):
    hits = [hit for hit in searcher.search("a blue triangle", 99) if hit.id.startswith("clips/long.mp4")]
    first, again = sorted(hit.time for hit in hits[:2])
    assert first < 30 and again >= 60
    assert [30 <= hit.time < 60 for hit in hits[2:]] == [True]
    assert sorted((hit.start, hit.end) for hit in hits) == [(0, 30), (30, 60), (60, 70)]


def spans(hits):
    return sorted((hit.start, hit.end) for hit in hits if hit.id.startswith("clips/long.mp4"))


def test_windows_that_are_marked_right_stay_hits_of_their_own(searcher):
    right = ["clips/long.mp4#t=30,40", "clips/long.mp4#t=40,50"]
    hits = searcher.search("a red square", 99, right=right)
    assert sorted(hit.id for hit in hits[:2]) == right
    assert spans(hits) == [(0, 30), (30, 40), (40, 60), (60, 70)]


@pytest.mark.parametrize(("captioned", "count"), [(["#t=30,40", "#t=40,50", "#t=50,60"], 5), ([""], 3)])
def test_windows_stay_apart_where_each_has_its_own_caption(library, tmp_path, captioned, count):
    project, setting = library.copy(tmp_path / "copy"), "target.captions=own.csv"
    lines = [f'"clips/long.mp4{times}",the budget' for times in captioned]
    (project.folder / "own.csv").write_text("\n".join(["id,caption", *lines]))
    reindex(project, setting)
    hits = Searcher(project.plan(setting)).search("the budget", 99)
    assert {hit.id for hit in hits} >= {f"clips/long.mp4{times}" for times in captioned if times}
    assert len(spans(hits)) == count


def test_a_longer_list_begins_with_the_shorter_one(searcher):
    whole = searcher.search("a red square", 99)
    assert all(searcher.search("a red square", top) == whole[:top] for top in (1, 2, 5))


def test_a_scene_of_hours_is_followed_to_its_ends_in_few_steps():
    frames, reads = np.array([[0, 1]] + [[1, 0]] * 5000 + [[0, 1]] * 9, np.float32), []

    def shown(rows):
        reads.append(rows)
        return frames[rows]

    scene = rest_of_scene(70, lambda row: 0 <= row < len(frames), shown, 0.1)
    assert sorted([70, *scene]) == list(range(1, 5001))
    assert len(reads) < 20


def test_identical_files_make_one_hit_that_lists_its_copies(searcher, library):
    first, *others = searcher.search("a red circle", 5)
    assert [first.path, *first.as_json()["copies"]] == [
        str(library.folder / "target" / name) for name in COPIES
    ]
    assert len(others) == 4
    assert not any(hit.copies for hit in others)


def test_a_copy_that_is_there_stands_in_for_one_whose_drive_was_unplugged_since(library, tmp_path):
    project = library.copy(tmp_path / "copy")
    searcher = Searcher(project.plan())
    rows = [searcher.index.column("id").index(name) for name in COPIES]
    assert searcher.allowed()[rows].tolist() == [True, False, False]
    for folder in ("2019", "2021 b"):
        shutil.move(project.folder / "target" / folder, tmp_path)
    hits = searcher.search("a red circle", 99)
    assert (hits[0].id, len(hits[0].copies)) == (COPIES[1], 2)
    assert [hit.id for hit in hits if hit.as_json().get("offline")] == ["2021 b/own.jpg"]
    assert searcher.allowed()[rows].tolist() == [False, True, False]
    assert [(h.id, h.offline) for h in searcher.search("a circle", folder="2019")] == [(COPIES[0], True)]
    shutil.move(tmp_path / "2019", project.folder / "target")
    assert searcher.search("a red circle")[0].id == COPIES[0]


def test_a_hit_names_the_raw_file_beside_it(searcher, library):
    (hit,) = searcher.search("a red triangle", folder="2021 b")
    assert hit.as_json()["companions"] == [str(library.folder / "target/2021 b/own.NEF")]


def test_an_indexed_example_finds_neither_itself_nor_its_copies(searcher):
    assert {hit.id for hit in searcher.like("2021/copy.png", 99)}.isdisjoint(COPIES)


def test_without_a_query_a_videos_time_is_its_middle(searcher):
    times = {item.id: searcher.hit(row, 0).time for row, item in enumerate(searcher.index.items)}
    assert (times["clips/joined.mp4"], times["clips/long.mp4#t=10,20"]) == (25, 15)


def test_the_export_keeps_one_row_for_each_id(searcher, library, tmp_path):
    export(library.copy(tmp_path / "copy").plan(), tmp_path / "out.h5", Host())
    with h5py.File(tmp_path / "out.h5") as file:
        ids = file["target/ids"].asstr()[:].tolist()
        assert ids == [item.id for item in searcher.index.items]
        assert len(file["target/timm/resnet18.a1_in1k"]) == len(ids)
    assert {name.partition("#")[0] for name in ids} >= {*VIDEOS, *COPIES}


def test_windows_of_supplied_features_have_their_middles_and_merge_where_they_touch(finished_once, tmp_path):
    project, random = finished_once.copy(tmp_path / "copy"), np.random.default_rng(0)
    source = {path.name: random.normal(size=8) for path in sorted((project.folder / "source").iterdir())}
    scene, other = source["large-red-circle.png"], source["small-blue-square.png"]
    target = {"v.mp4#t=0,10": scene, "v.mp4#t=10,20": scene, "v.mp4#t=50,60": scene, "v.mp4#t=60,64": other}
    for name, rows in (("source", source), ("target", target)):
        with h5py.File(project.folder / f"{name}.h5", "w") as file:
            file.update(rows)
    project.path.write_text(
        "{preset: compact, workdir: run2, store: run/store, source: {captions: source.csv}, "
        "features: {mine: {source: source.h5, target: target.h5}}, train: {method: source-only}}"
    )
    project.run()
    assert sorted(hit.time for hit in Searcher(project.plan()).search("a red circle")) == [5, 55, 62]
