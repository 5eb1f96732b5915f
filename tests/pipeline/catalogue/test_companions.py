from PIL import Image

from acp_retrieval.pipeline.catalogue.build import build_catalogue
from tests.pipeline.catalogue.folders import configure, ids, pairs, put, video

UUID = "0A1B2C3D-0000-4000-8000-0123456789AB"


def test_the_files_of_one_photo_are_one_item_and_take_its_captions(tmp_path):
    photos = ["DSC_2.JPG", "IMG_1.HEIC", "IMG_3.jpg", f"originals/{UUID}.heic"]
    folder = put(tmp_path / "target", [*photos, "DSC_2.NEF", "alone.dng", "other/DSC_2.NEF"])
    for clip in ("IMG_1.mov", "IMG_3.mp4", f"originals/{UUID}_3.mov"):
        video(folder / clip, 3)
    put(tmp_path, {"captions.csv": "file,caption\nIMG_1,a\nIMG_1.mov,b\nDSC_2.NEF,c\nDSC_2.JPG,d\n"})
    plan = configure(tmp_path, source={"media": "target", "captions": "captions.csv"})
    found = build_catalogue(plan, remember=False)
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


def test_files_that_only_share_a_name_stay_apart(tmp_path):
    folder = put(
        tmp_path / "target", {"film.jpg": "poster", "7.jpg": "frame", "empty.jpg": "", "empty.nef": "raw"}
    )
    video(folder / "film.mov", 20)
    video(folder / "7.mp4", 2)
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2015:01:01 12:00:00"
    Image.new("RGB", (8, 8)).save(folder / "IMG_1.jpg", exif=exif)
    video(folder / "IMG_1.mov", 2, creation_time="2020-01-01T12:00:00Z")
    found = ids(build_catalogue(configure(tmp_path), remember=False).target)
    assert found == ["7.jpg", "7.mp4", "IMG_1.jpg", "IMG_1.mov", "empty.nef", "film.jpg", "film.mov"]
