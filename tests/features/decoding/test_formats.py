import io
import re
from datetime import UTC, datetime

import av
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from acp_retrieval.features.decoding.dates import date_taken
from acp_retrieval.features.decoding.formats import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    Kind,
    MediaError,
    is_media,
    kind_of,
)
from acp_retrieval.features.decoding.pictures import read_picture
from acp_retrieval.features.decoding.pieces import Probe
from acp_retrieval.features.decoding.pool import probe
from acp_retrieval.features.files import MediaFile
from tests.features.media import ROOT, difference, frames_seen, numbered, scene, shown, write_video

pillow_heif.register_heif_opener()

PHOTO = scene(size=(96, 64))
TAKEN = datetime(2019, 7, 14, 18, 30, 5)


def opened(path):
    return io.BytesIO(path.read_bytes()), path.name


def date_of(path):
    return date_taken(io.BytesIO(path.read_bytes()))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "BMP", "JPEG2000", "PPM"])
def test_a_picture_under_a_videos_name_is_a_picture_and_needs_no_probe(tmp_path, kind):
    PHOTO.save(tmp_path / "photo.mp4", kind, quality=95)
    assert kind_of(*opened(tmp_path / "photo.mp4")) is Kind.PICTURE
    assert list(probe([MediaFile.at(tmp_path / "photo.mp4")])) == [Probe(video=False, duration=None)]
    assert difference(shown(tmp_path / "photo.mp4"), PHOTO) < 8


@pytest.mark.parametrize("name", ["clip.jpg", "clip.gif", "camcorder.MOD", "camcorder.tod"])
@pytest.mark.parametrize("container", ["mp4", "mkv", "avi", "ts", "m2ts", "vob"])
def test_a_video_is_read_under_any_name(tmp_path, container, name):
    path = write_video(tmp_path / f"made.{container}", 50, 25, "mpeg2video").rename(tmp_path / name)
    assert is_media(*opened(path))
    assert kind_of(*opened(path)) is Kind.VIDEO
    assert frames_seen(path) == pytest.approx([12, 37], abs=1)


def test_a_dv_tape_is_read(tmp_path):
    path = write_video(tmp_path / "tape.dv", [numbered(5, (720, 576))], 25, "dvvideo")
    assert frames_seen(path) == [5]


@pytest.mark.parametrize(
    ("name", "content", "media"),
    [
        ("index.ts", b"export const a = 1;\n", False),
        ("index.d.mts", "// é\n".encode("utf-16"), False),
        ("grid.ts", b"G" * 2000, False),
        ("empty.ts", b"", False),
        ("go.mod", b"module example\n", False),
        ("song.mod", b"a tune" + bytes(2000), False),
        ("stopped.ts", bytes(2000), True),
        ("page.mp4", b"<html>", True),
    ],
)
def test_source_code_is_not_media_but_a_damaged_video_is(tmp_path, name, content, media):
    (tmp_path / name).write_bytes(content)
    assert is_media(*opened(tmp_path / name)) == media


def test_a_pngs_stand_in_picture_is_not_a_frame(tmp_path):
    frames = [numbered(1), numbered(2)]
    numbered(9).save(
        tmp_path / "a.png", save_all=True, append_images=frames, default_image=True, duration=1000
    )
    assert frames_seen(tmp_path / "a.png") == [1, 2]


@pytest.mark.parametrize("form", ["bare", "container", "repacked"])
def test_jpeg_xl_is_read(tmp_path, form):
    jpeg = io.BytesIO()
    PHOTO.save(jpeg, "JPEG", quality=95)
    (tmp_path / "photo.jxl").write_bytes(
        imagecodecs.jpegxl_encode_jpeg(jpeg.getvalue())
        if form == "repacked"
        else imagecodecs.jpegxl_encode(np.asarray(PHOTO), effort=1, usecontainer=form == "container")
    )
    assert difference(read_picture(MediaFile.at(tmp_path / "photo.jxl")), PHOTO) < 5


def test_a_tiff_that_names_other_files_is_read_alone(tmp_path):
    grey = np.asarray(PHOTO.convert("L")).astype(np.uint16) * 257
    planes = "".join(
        f'<TiffData FirstC="{n}" PlaneCount="1"><UUID FileName="{n}.tif">urn:uuid:{n}</UUID></TiffData>'
        for n in range(3)
    )
    for n in range(3):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{n}"><Image><Pixels DimensionOrder="XYCZT" '
            'Type="uint16" SizeX="96" SizeY="64" SizeC="3" SizeZ="1" SizeT="1">'
            f"{planes}</Pixels></Image></OME>"
        )
        tifffile.imwrite(tmp_path / f"{n}.tif", grey // (n + 1), description=description, metadata=None)
    assert tifffile.imread(tmp_path / "0.tif").shape == (3, 64, 96)
    assert not np.ptp(np.asarray(read_picture(MediaFile.at(tmp_path / "0.tif"))), axis=2).any()  # grey


def write_dng(path, picture, preview, orientation=1):
    """A sensor that sees sRGB's own primaries through a Bayer filter."""
    light = (np.asarray(picture) / 255) ** 2.2 * 4095
    rows, columns = np.indices(light.shape[:2])
    mosaic = light[rows, columns, rows % 2 + columns % 2].astype(np.uint16)
    matrix = [part for value in (324, -154, -50, -97, 188, 4, 6, -20, 106) for part in (value, 100)]
    camera = [
        (274, "H", 1, orientation),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "Test camera"),
        (50721, "2i", 9, matrix),
        (50728, "2I", 3, (1, 1) * 3),
    ]
    sensor = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(np.asarray(preview), subfiletype=1, subifds=1, extratags=camera, metadata=None)
        tiff.write(mosaic, photometric="cfa", subfiletype=0, extratags=sensor, metadata=None)
    return MediaFile.at(path)


@pytest.mark.parametrize("name", ["photo.DNG", "photo.tif"])
def test_a_raw_file_with_only_a_thumbnail_is_developed_upright(tmp_path, name):
    path = write_dng(tmp_path / name, scene().rotate(90, expand=True), Image.new("RGB", (16, 16)), 6)
    assert difference(read_picture(path), scene()) < 15


def test_a_raw_files_large_preview_is_used_upright(tmp_path):
    preview = scene(1, (640, 512))
    path = write_dng(tmp_path / "photo.dng", scene(), preview.rotate(90, expand=True), 6)
    assert difference(read_picture(path), preview) == 0


def test_an_unknown_raw_file_says_so(tmp_path):
    (tmp_path / "photo.nef").write_bytes(b"MM\0*" + b"junk" * 999)
    with pytest.raises(MediaError, match="RAW file"):
        read_picture(MediaFile.at(tmp_path / "photo.nef"))


def test_the_docs_list_exactly_the_suffixes_that_are_read():
    table = (ROOT / "docs/formats.md").read_text().split("\n## ")[1]
    assert set(re.findall(r"`(\.\w+)`", table)) == IMAGE_SUFFIXES | VIDEO_SUFFIXES


def dated(path, text=b"2019:07:14 18:30:05"):
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = "2024:01:01 00:00:00" if text.strip(b"0: ") else ""
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = text.decode()
    PHOTO.save(path, exif=exif.tobytes())
    return path


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
def test_a_pictures_date_is_when_it_was_taken_and_not_when_it_was_edited(tmp_path, suffix):
    assert date_of(dated(tmp_path / f"photo.{suffix}")) == TAKEN
    assert date_of(dated(tmp_path / f"unset.{suffix}", b"0000:00:00 00:00:00")) is None


def test_xmp_gives_the_date_where_there_is_no_exif(tmp_path):
    PHOTO.save(tmp_path / "scan.jpg", xmp=b'<x photoshop:DateCreated="2019-07-14T18:30:05+02:00"/>')
    assert date_of(tmp_path / "scan.jpg") == TAKEN


def dated_video(path, metadata):
    with av.open(str(path), "w", options={"movflags": "use_metadata_tags"}) as container:
        container.metadata.update(metadata)
        stream = container.add_stream("mpeg4", rate=10, width=96, height=64)
        container.mux(stream.encode(av.VideoFrame.from_image(PHOTO)) + stream.encode())
    return path


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
def test_a_videos_date_is_its_containers_in_utc(tmp_path, suffix):
    stated = {"creation_time": TAKEN.strftime("%Y-%m-%dT%H:%M:%SZ")}
    assert date_of(dated_video(tmp_path / f"clip.{suffix}", stated)) == TAKEN.replace(tzinfo=UTC)
    assert date_of(dated_video(tmp_path / f"undated.{suffix}", {})) is None


def test_a_phones_own_clock_is_preferred_to_the_containers(tmp_path):
    stated = {
        "creation_time": "2024-01-01T00:00:00Z",
        "com.apple.quicktime.creationdate": "2019-07-14T18:30:05+0900",
    }
    assert date_of(dated_video(tmp_path / "phone.mov", stated)) == TAKEN


@pytest.mark.parametrize(
    "content",
    [
        b"RIFF....AVI IDIT\x1a\0\0\0Sun Jul 14 18:30:05 2019\n\0",
        b"G@..MDPM\x09\x18\x02\x20\x19\x07\x19\x14\x18\x30\x05",
    ],
)
def test_camcorders_dates_are_read(tmp_path, content):
    (tmp_path / "clip.avi").write_bytes(content)
    assert date_of(tmp_path / "clip.avi") == TAKEN


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    pictures = [dated(folder / f"photo.{suffix}") for suffix in ("jpg", "png", "tif")]
    return [*pictures, dated_video(folder / "clip.mov", {"creation_time": "2024-01-01T00:00:00Z"})]


@given(
    st.integers(0, 3), st.dictionaries(st.integers(-700, 200), st.integers(0, 255)), st.integers(1, 30_000)
)
def test_damaged_headers_raise_nothing(originals, which, changes, length):
    content = bytearray(originals[which].read_bytes())
    for position, value in changes.items():
        content[position] = value
    path = originals[which].with_name("damaged.ts")
    path.write_bytes(content[:length])
    assert kind_of(*opened(path)) in Kind
    assert isinstance(is_media(*opened(path)), bool)
    assert isinstance(date_of(path), datetime | None)
