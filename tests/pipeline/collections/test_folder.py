import os

import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.inputs import (
    EVALUATION_CAPTIONS,
    SOURCE_CAPTIONS,
    SOURCE_FILES,
    TARGET_FILES,
    scan_inputs,
)
from tests.pipeline.catalogue.folders import catalogue_of, configure, ids, put, snapshot


def target(folder, **keys):
    return catalogue_of(configure(folder, **keys), remember=True).target


def test_folders_are_searched_recursively_in_order_and_bins_and_caches_are_ignored(tmp_path):
    media = ["a b.JPG", "cat/1.jpg", "dog/1.jpg", "dog/old/é.heic"]
    litter = [
        ".DS_Store",
        "cat/._1.jpg",
        "__MACOSX/cat/1.jpg",
        ".cache/1.jpg",
        "@eaDir/1.jpg",
        "Thumbs.db",
        "a.txt",
    ]
    before = snapshot(put(tmp_path / "target", [*reversed(media), *litter, "layers.psd"]))
    domain = target(tmp_path)
    assert ids(domain) == media
    assert (domain.failures, domain.left_out) == ([], {"files in formats that are not read": ["layers.psd"]})
    assert snapshot(tmp_path / "target") == before


def test_links_are_followed_but_never_in_a_circle_or_upwards(tmp_path):
    put(tmp_path, ["target/real/1.jpg", "elsewhere/2.jpg", "neighbour/3.jpg"])
    links = {"alias": "real", "real/loop": "..", "up": "..", "out": "../elsewhere", "4.jpg": "real/1.jpg"}
    for link, destination in links.items():
        (tmp_path / "target" / link).symlink_to(destination)
    assert ids(target(tmp_path)) == ["4.jpg", "out/2.jpg", "real/1.jpg"]


def test_what_cannot_be_a_picture_is_a_failure_and_the_rest_goes_on(tmp_path):
    folder = put(tmp_path / "target", {"good.jpg": "x", "empty.jpg": ""})
    (folder / "broken.jpg").symlink_to("nowhere")
    (folder / "circle.jpg").symlink_to("circle.jpg")
    os.mkfifo(folder / "pipe.jpg")
    domain = target(tmp_path)
    assert ids(domain) == ["good.jpg"]
    assert [name for name, _ in domain.failures] == ["broken.jpg", "circle.jpg", "empty.jpg", "pipe.jpg"]
    assert "empty" in dict(domain.failures)["empty.jpg"]


def test_a_name_that_is_not_utf8_gets_a_readable_id(tmp_path):
    put(tmp_path / "target", [os.fsdecode(b"caf\xe9.jpg")])
    [item] = target(tmp_path).items
    assert item.id == "caf\\xe9.jpg"
    assert (tmp_path / "target" / item.file).is_file()
    assert scan_inputs(configure(tmp_path)).hashes[TARGET_FILES]


def test_a_workdir_or_store_inside_the_media_folder_is_not_input(tmp_path):
    put(tmp_path / "target", ["1.jpg", "run/thumbnail.jpg", "kept/store/2.jpg"])
    assert ids(target(tmp_path, workdir="target/run", store="target/kept/store")) == ["1.jpg"]


@pytest.mark.parametrize(
    ("changed", "part"),
    [
        ("source/new.jpg", SOURCE_FILES),
        ("source/1.txt", SOURCE_CAPTIONS),
        ("target/1.jpg", TARGET_FILES),
        ("ids.txt", TARGET_FILES),
        ("rows/1.npy", TARGET_FILES),
        ("all.h5", SOURCE_FILES),
        ("queries.csv", EVALUATION_CAPTIONS),
        ("target/notes.txt", None),
    ],
)
def test_a_changed_file_moves_only_its_own_stamp(tmp_path, changed, part):
    put(tmp_path, ["source/1.jpg", "source/1.txt", "target/1.jpg", "ids.txt", "rows/1.npy", "all.h5"])
    config = configure(
        tmp_path,
        source={"media": "source"},
        target={"media": "target", "split": "ids.txt"},
        evaluation={"captions": "queries.csv"},
        features={"mine": {"source": "all.h5/source/mine", "target": "rows"}},
    )
    before = scan_inputs(config).hashes
    put(tmp_path, {changed: "changed"})
    assert [key for key, stamp in scan_inputs(config).hashes.items() if stamp != before[key]] == (
        [part] if part else []
    )


@pytest.mark.parametrize("inside", ["", "Photos Library.photoslibrary"])
def test_of_libraries_and_network_drives_only_the_originals_count(tmp_path, inside):
    originals = ["Old.photolibrary/Masters/1.jpg", "Photos Library.photoslibrary/originals/A/1.heic"]
    litter = [
        "Photos Library.photoslibrary/resources/derivatives/A/1.jpeg",
        "Old.photolibrary/Thumbnails/1.jpg",
        "Catalog Previews.lrdata/1.jpg",
        "Film.imovielibrary/May/Render Files/1.mov",
        *(
            f"{folder}/1.jpg"
            for folder in ("@Recycle", "#Recycle", "a/#snapshot", "$Recycle.Bin", "~snapshot")
        ),
    ]
    put(tmp_path / "target", originals + litter)
    found = ids(target(tmp_path, target={"media": f"target/{inside}"}))
    assert found == (["originals/A/1.heic"] if inside else originals)


def test_typescript_is_neither_a_video_nor_a_failure(tmp_path):
    put(
        tmp_path / "target", {"1.jpg": "x", "index.ts": "export const a = 1;", "empty.ts": "", "go.mod": "go"}
    )
    for _ in ("read", "remembered"):
        domain = target(tmp_path)
        assert (ids(domain), domain.failures) == (["1.jpg"], [])
    (tmp_path / "target/1.jpg").unlink()
    with pytest.raises(UserError, match="no images or videos"):
        target(tmp_path)


@pytest.mark.parametrize("media", ["target", "target/00000.tar"])
def test_tar_files_are_told_how_to_unpack(tmp_path, media):
    put(tmp_path / "target", ["00000.tar", "00000.parquet"])
    with pytest.raises(UserError, match=r"WebDataset.*tar -xf"):
        target(tmp_path, target={"media": media})
