import pytest
from PIL import Image

from acp_retrieval.pipeline.findings import check
from acp_retrieval.pipeline.search.searcher import Searcher
from tests.features.decoding.test_formats import write_dng
from tests.image_text import write_image_text_model
from tests.pipeline.catalogue.folders import catalogue_of, configure, ids, pairs, put
from tests.projects import Project, shape, write_video

UUID = "0A1B2C3D-0000-4000-8000-0123456789AB"
SCENE, OTHER = shape("red", "circle"), shape("blue", "triangle", "khaki")


def photo(path, picture=SCENE, taken=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() in (".dng", ".nef"):
        write_dng(path, picture, picture.resize((16, 16)))
        path.write_bytes(path.read_bytes() + f'xmp:CreateDate="{taken}"'.encode())
    else:
        exif = Image.Exif()
        exif.get_ifd(0x8769).update({0x9003: taken} if taken else {})
        picture.save(path, "JPEG", exif=exif)


def clip(path, picture=SCENE, taken=None, seconds=3):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_video(path, [picture] * seconds, fps=1, metadata={"creation_time": taken} if taken else {})


def test_the_files_of_one_photo_are_one_item_and_take_its_captions(tmp_path):
    folder, photos = tmp_path / "target", ["DSC_2.JPG", "IMG_1.HEIC", "IMG_3.jpg", f"originals/{UUID}.heic"]
    for name in (*photos, "DSC_2.NEF", "alone.dng", "other/DSC_2.NEF"):
        photo(folder / name)
    for name in ("IMG_1.mov", "IMG_3.mp4", f"originals/{UUID}_3.mov"):
        clip(folder / name)
    put(tmp_path, {"captions.csv": "file,caption\nIMG_1,a\nIMG_1.mov,b\nDSC_2.NEF,c\nDSC_2.JPG,d\n"})
    plan = configure(tmp_path, source={"media": "target", "captions": "captions.csv"})
    found = catalogue_of(plan)
    assert {item.id: item.companions for item in found.target.items} == {
        **dict(zip(photos, ["DSC_2.NEF", "IMG_1.mov", "IMG_3.mp4", f"{UUID}_3.mov"], strict=True)),
        "alone.dng": "",
        "other/DSC_2.NEF": "",
    }
    assert pairs(found.source) == [
        ("DSC_2.JPG", "c"),
        ("DSC_2.JPG", "d"),
        ("IMG_1.HEIC", "a"),
        ("IMG_1.HEIC", "b"),
    ]
    (counted,) = (tally for what, tally in check(plan).target.remarks.items() if "one item" in what)
    assert (counted.count, counted.examples[0]) == (4, "DSC_2.NEF with DSC_2.JPG")


@pytest.mark.parametrize(
    ("name", "picture", "photo_taken", "taken", "one_item"),
    [
        ("1.dng", OTHER, "2023:05:01 12:00:00", "2023:05:01 12:00:01", True),
        ("1.dng", SCENE, "2023:05:01 12:00:00", "2012:05:01 12:00:00", False),
        ("1.dng", SCENE, None, "2012:05:01 12:00:00", True),
        ("1.dng", OTHER, None, None, False),
        ("1.mov", OTHER, "2023:05:01 12:00:00", "2023-05-01T11:59:58Z", True),
        ("1.mov", SCENE, "2023:05:01 12:00:00", "2023-05-01T03:00:00Z", True),
        ("1.mov", OTHER, "2023:05:01 12:00:00", "2023-05-01T03:00:00Z", False),
        ("1.mov", SCENE, "2023:05:01 12:00:00", "2023-05-02T13:00:00Z", False),
        ("1.mov", OTHER, None, None, False),
        ("1.mp4", OTHER, "2023:05:01 12:00:00", None, False),
    ],
)
def test_namesakes_are_one_item_only_on_evidence(tmp_path, name, picture, photo_taken, taken, one_item):
    photo(tmp_path / "target/1.jpg", SCENE, photo_taken)
    (photo if name.endswith("dng") else clip)(tmp_path / "target" / name, picture, taken)
    expected = ["1.jpg"] if one_item else sorted(["1.jpg", name])
    assert ids(catalogue_of(configure(tmp_path)).target) == expected


def test_a_film_is_no_live_photo_of_its_poster_and_an_empty_photo_has_no_companion(tmp_path):
    folder = put(tmp_path / "target", {"empty.jpg": "", "empty.nef": "raw"})
    photo(folder / "film.jpg")
    clip(folder / "film.mov", seconds=20)
    assert ids(catalogue_of(configure(tmp_path)).target) == ["empty.nef", "film.jpg", "film.mov"]


def test_a_raw_file_stands_in_for_its_damaged_photo(tmp_path):
    folder, large = tmp_path / "target", Image.effect_noise((96, 96), 60).convert("RGB")
    for name in ("1.jpg", "1.dng"):
        photo(folder / name, large, "2023:05:01 12:00:00")
    (folder / "1.jpg").write_bytes((folder / "1.jpg").read_bytes()[:1500])
    write_image_text_model(tmp_path / "model")
    plan = configure(tmp_path, experts=[str(tmp_path / "model")])
    for computed in (1, 0):
        result = Project(tmp_path).run()["target-features"]
        assert (result.computed, [name for name, _ in result.failures]) == (computed, ["1.jpg"])
        assert [hit.id for hit in Searcher(plan).search("noise")] == ["1.dng"]
