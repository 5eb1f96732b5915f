from pathlib import Path

import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.catalogue.matching import Names
from acp_retrieval.pipeline.collections.folder import Folder
from tests.pipeline.catalogue.folders import put

FILES = [
    "007.jpg",
    "1.jpg",
    "Cafe\u0301 au lait.JPG",
    "cat/1.jpg",
    "clips/v1.2.mp4",
    "dog/1.jpg",
    "dog/rex.png",
]


def matched(ids, files=FILES, root="/data/val", others=(), **keys):
    found = Names(files, {"": Folder(Path(root))}, map(Path, others)).match(
        ids, "captions.csv", "set a key", **keys
    )
    return {name: files[row] for name, row in found.items()}


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("007", "007.jpg"),
        ("007.jpg#3", "007.jpg"),
        ("007.tif", "007.jpg"),
        ("./007.jpg", "007.jpg"),
        ("1", "1.jpg"),
        ("cat/1", "cat/1.jpg"),
        ("cat\\1.jpg", "cat/1.jpg"),
        ("/old/home/images/dog/1.jpg", "dog/1.jpg"),
        ("C:\\Photos\\dog\\rex.png", "dog/rex.png"),
        ("rex", "dog/rex.png"),
        ("v1.2", "clips/v1.2.mp4"),
        ("café au lait.jpg", "Cafe\u0301 au lait.JPG"),
        ("https://example.org/9f/r%65x.png?size=2", "dog/rex.png"),
    ],
)
def test_an_id_finds_its_file_with_or_without_extension_or_folder(name, file):
    assert matched([name]) == {name: file}


@pytest.mark.parametrize("name", ["7", "7.jpg", "cat/rex.png", "ex.png", "v1", "", "dog"])
def test_an_id_that_is_only_similar_finds_nothing(name):
    assert matched([name]) == {}


@pytest.mark.parametrize("files", [["cat/1.jpg", "dog/1.jpg"], ["1.jpg", "1.mp4"]])
def test_an_id_that_fits_two_files_names_both_unless_a_split_holds_just_one(files):
    with pytest.raises(UserError, match=f"captions.csv: `1` fits 2 files: {files[0]}, {files[1]}.*set a key"):
        matched(["1"], files)
    assert matched(["1"], files, prefer={1}) == {"1": files[1]}


def test_the_extension_and_then_the_letter_case_tell_files_apart():
    files = ["a/X.jpg", "a/x.jpg", "a/x.mp4"]
    assert matched(["X.jpg", "x.jpg", "x.mp4"], files) == {name[2:]: name for name in files}


def test_a_missing_files_caption_does_not_go_to_its_namesake():
    assert matched(["train/1.jpg", "val/1.jpg"], ["1.jpg"]) == {"val/1.jpg": "1.jpg"}
    assert matched(["1.png", "1.jpg"], ["1.jpg"]) == {"1.jpg": "1.jpg"}


def test_two_folders_that_could_each_be_the_media_folder_are_a_mistake():
    with pytest.raises(UserError, match=r"cat/1\.jpg, dog/1\.jpg all fit `1\.jpg`"):
        matched(["cat/1.jpg", "dog/1.jpg"], ["1.jpg"])


@pytest.mark.parametrize(
    ("root", "others", "own", "foreign"),
    [
        ("/data/val", [], "val/1.jpg", "train/3.jpg"),
        ("/data/val", [], "/old/home/val/1.jpg", "/old/home/train/3.jpg"),
        ("/data/val/images", [], "val/images/1", "train/images/3"),
        ("/data/val2017", [], "val\\1.jpg", "train\\3.jpg"),
        ("/data/mine", ["/data/train"], "1.jpg", "train/3.jpg"),
        ("/data/val", ["/data/train"], "http://example.org/val/1.jpg", "http://example.org/train/3.jpg"),
    ],
)
def test_an_uncaptioned_file_takes_no_caption_of_another_folder(root, others, own, foreign):
    assert matched([foreign, own], ["1.jpg", "3.jpg"], root, others) == {own: "1.jpg"}


def test_a_flattened_data_set_still_pairs_unless_guessing_is_off():
    ids = ["cat/1.jpg", "dog/2.jpg"]
    assert matched(ids, ["1.jpg", "2.jpg"]) == {"cat/1.jpg": "1.jpg", "dog/2.jpg": "2.jpg"}
    assert matched(ids, ["1.jpg", "2.jpg"], guess=False) == {}


def test_a_guess_yields_to_a_file_that_has_just_that_name(tmp_path):
    put(tmp_path, ["own/left out/1.jpg", "other/2.mp4"])
    ids = ["left out/1", "2.mp4", "3.png"]
    found = matched(ids, ["1.jpg", "2.jpg", "3.jpg"], tmp_path / "own", [tmp_path / "other"])
    assert found == {"3.png": "3.jpg"}


def test_a_second_extension_on_either_side_is_no_obstacle():
    files = ["a.avi.mp4", "a.mov.mp4", "b..mp4", "c.mp4", "d.mp4"]
    ids = ["a.avi", "a.mov", "b.", "c.", "d.wmv.mp4"]
    assert matched(ids, files) == dict(zip(ids, files, strict=True))


def test_ids_find_their_files_among_several_folders():
    files = ["a/1.jpg", "a/2.jpg", "b/1.jpg", "b/3.jpg"]
    names = Names(files, {"a": Folder(Path("/data/a")), "b": Folder(Path("/mnt/b"))})
    found = names.match(["a/1", "/mnt/b/1.jpg", "2.jpg", "a/3.jpg"], "captions.csv", "")
    assert found == {"a/1": 0, "2.jpg": 1, "/mnt/b/1.jpg": 2}
    with pytest.raises(UserError, match=r"fits 2 files: a/1\.jpg, b/1\.jpg"):
        names.match(["1.jpg"], "captions.csv", "")
