from pathlib import Path

import pytest

from acp_retrieval.features.errors import UserError
from acp_retrieval.pipeline.catalogue.matching import Names

FILES = [
    "007.jpg",
    "1.jpg",
    "Cafe\u0301 au lait.JPG",
    "cat/1.jpg",
    "clips/v1.2.mp4",
    "dog/1.jpg",
    "dog/rex.png",
]


def matched(ids, files=FILES, **keys):
    found = Names(files, Path("/data/val")).match(ids, "captions.csv", "set a key", **keys)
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
