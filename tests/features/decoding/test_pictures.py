import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from acp_retrieval.features.decoding.pictures import read_picture, render
from acp_retrieval.features.decoding.pieces import Failure, Piece, Probe, View
from acp_retrieval.features.decoding.pool import probe
from acp_retrieval.features.files import MediaFile
from tests.features.media import SQUARE, decode, difference, run_python, scene, shown

pillow_heif.register_heif_opener()

UPRIGHT = scene(size=(96, 64))
ORIENTATION = 0x0112
# How a camera would have stored the upright picture under each value of the tag.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")


def pixels(path):
    (only,) = decode(Piece(MediaFile.at(path), video=False))
    return only


def looks_like(path, picture):
    return difference(pixels(path), render(picture, SQUARE)) < 5


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif", "heic"])
def test_every_exif_orientation_gives_the_upright_picture(tmp_path, suffix):
    for orientation, turn in STORED.items():
        exif = Image.Exif()
        exif[ORIENTATION] = orientation
        path = tmp_path / f"{orientation}.{suffix}"
        UPRIGHT.transpose(turn).save(
            path, exif=exif.tobytes(), **({} if suffix == "tiff" else {"quality": 95})
        )
        assert looks_like(path, UPRIGHT), orientation
        assert shown(path).size == UPRIGHT.size


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_sixteen_bit_grey_is_scaled_and_not_clipped(tmp_path, suffix):
    grey = UPRIGHT.convert("L")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / f"deep.{suffix}")
    assert looks_like(tmp_path / f"deep.{suffix}", grey.convert("RGB"))


def test_floating_point_grey_is_scaled(tmp_path):
    grey = UPRIGHT.convert("L")
    Image.fromarray(np.asarray(grey, np.float32) / 255).save(tmp_path / "float.tiff")
    assert looks_like(tmp_path / "float.tiff", grey.convert("RGB"))


@pytest.mark.parametrize(("mode", "suffix"), [("CMYK", "jpg"), ("P", "png"), ("L", "jpg"), ("1", "bmp")])
def test_other_colour_modes_become_rgb(tmp_path, mode, suffix):
    stored = UPRIGHT.convert(mode)
    stored.save(tmp_path / f"picture.{suffix}", quality=95)
    assert looks_like(tmp_path / f"picture.{suffix}", stored.convert("RGB"))


@pytest.mark.parametrize(("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})])
def test_transparency_is_flattened_on_white(tmp_path, mode, options):
    Image.new(mode, (8, 8)).save(tmp_path / "clear.png", **options)
    assert pixels(tmp_path / "clear.png").min() == 255


def test_half_transparent_black_is_grey(tmp_path):
    Image.new("RGBA", (8, 8), (0, 0, 0, 128)).save(tmp_path / "veil.png")
    assert np.unique(pixels(tmp_path / "veil.png")).tolist() == [127]


@pytest.mark.parametrize("size", [(1, 1), (1, 30_000), (30_000, 1)])
def test_a_picture_one_pixel_wide_fills_the_view(tmp_path, size):
    Image.new("RGB", size, (10, 200, 30)).save(tmp_path / "thin.png")
    (seen,) = decode(Piece(MediaFile.at(tmp_path / "thin.png"), False), View(256, (224, 224), "bicubic"))
    assert seen.shape == (224, 224, 3)
    assert (seen == (10, 200, 30)).all()


@pytest.mark.parametrize("suffix", ["mpo", "tiff", "heic"])
def test_a_file_of_several_pictures_is_its_first_picture(tmp_path, suffix):
    path = tmp_path / f"several.{suffix}"
    quality = {} if suffix == "tiff" else {"quality": 95}
    UPRIGHT.save(path, save_all=True, append_images=[scene(1, UPRIGHT.size)], **quality)
    assert list(probe([MediaFile.at(path)])) == [Probe(video=False, duration=None)]
    assert looks_like(path, UPRIGHT)


@pytest.mark.parametrize("name", ["été à Paris.JPG", "really a jpeg.png", "-dash #1 100%.jpeg"])
def test_any_name_is_read_and_nothing_is_written_beside_it(tmp_path, name):
    UPRIGHT.save(tmp_path / name, "JPEG", quality=95)
    assert looks_like(tmp_path / name, UPRIGHT)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_truncated_picture_fails_instead_of_turning_grey(tmp_path, kind):
    whole = io.BytesIO()
    scene().save(whole, kind)
    (tmp_path / "cut.jpg").write_bytes(whole.getvalue()[: whole.tell() // 2])
    failure = decode(Piece(MediaFile.at(tmp_path / "cut.jpg"), False))
    assert failure.reason.startswith("cannot be decoded")
    assert not failure.transient
    assert str(tmp_path) not in failure.reason


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", Failure("the file is empty", transient=False)),
        (b"<html>Not found</html>", Failure("not an image in a known format", transient=False)),
        (None, Failure("cannot be read: No such file or directory", transient=True)),
    ],
)
def test_an_unreadable_file_gives_its_reason(tmp_path, content, expected):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    assert decode(Piece(MediaFile.at(tmp_path / "bad.jpg"), False)) == expected


def test_a_large_jpeg_is_reduced_while_decoding_and_looks_the_same(tmp_path):
    large = scene().resize((4000, 3000))
    large.save(tmp_path / "large.jpg", quality=90)
    view = View(256, (224, 224), "bicubic")
    reduced = read_picture(MediaFile.at(tmp_path / "large.jpg"))
    assert reduced.size == (1000, 750)
    assert difference(render(reduced, view), render(large, view)) < 1.5


def under_memory_cap(path, megabytes):
    """The decoder inherits the cap."""
    return run_python(
        """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[2]) << 20,) * 2)
        from acp_retrieval.features.decoding.pool import run_jobs
        from acp_retrieval.features.decoding.pieces import Piece, Sampling, View
        from acp_retrieval.features.files import MediaFile
        views = (View(256, (224, 224), "bicubic"),)
        print(list(run_jobs([("inputs", (Piece(MediaFile(sys.argv[1]), False), views, Sampling()))], 1))[-1])
        """,
        path,
        megabytes,
    ).stdout


@linux_only
def test_a_200_megapixel_photo_decodes_in_less_memory_than_its_pixels(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "phone.jpg")  # 800 MB once in RGB
    assert "Done" in under_memory_cap(tmp_path / "phone.jpg", 500)


def png_header(path, side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(10**6))))
    return path


@linux_only
def test_a_picture_past_the_pixel_limit_is_refused_before_any_memory_is_taken(tmp_path):
    answer = under_memory_cap(png_header(tmp_path / "vast.png", 60_000), 500)
    assert "60000×60000 pixels is over the limit of 268 megapixels" in answer


@linux_only
def test_running_out_of_memory_fails_one_file_and_is_worth_trying_again(tmp_path):
    answer = under_memory_cap(png_header(tmp_path / "large.png", 16_000), 500)
    assert "not enough memory" in answer
    assert "transient=True" in answer


@given(st.integers(20, 300), st.integers(20, 300), st.sampled_from(["bilinear", "bicubic"]))
def test_a_view_is_a_resize_and_then_a_centre_crop(width, height, method):
    picture = UPRIGHT.resize((width, height))
    short = min(width, height)
    resized = picture.resize((40 * width // short, 40 * height // short), Image.Resampling[method.upper()])
    left, top = (resized.width - 32) // 2, (resized.height - 32) // 2
    view = View(40, (32, 32), method, round_down=True)
    assert difference(render(picture, view), resized.crop((left, top, left + 32, top + 32))) < 0.5
