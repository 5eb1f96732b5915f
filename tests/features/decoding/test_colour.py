import io

import av
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw, ImageOps

from acp_retrieval.features.decoding.colour import from_samples, to_rgb
from acp_retrieval.features.decoding.footage import open_footage
from acp_retrieval.features.decoding.pictures import read_picture
from acp_retrieval.features.files import MediaFile
from tests.features.media import (
    ADOBE_RGB,
    DISPLAY_P3,
    PROPHOTO,
    difference,
    logo,
    profile,
    scene,
    write_video,
)

PHOTO = ImageOps.autocontrast(scene(size=(96, 64)), preserve_tone=False)
RGB = np.asarray(PHOTO).astype(np.uint16)
GREY = np.asarray(ImageOps.autocontrast(PHOTO.convert("L"), cutoff=1)).astype(np.uint16)
FIVE_BANDS = np.dstack([RGB, 255 - RGB[..., :2]])
PLANES = np.moveaxis(FIVE_BANDS, -1, 0)
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])


def off_by(path, expected):
    return difference(read_picture(MediaFile.at(path)), np.atleast_3d(expected))


def first_frame(path):
    with open_footage(MediaFile.at(path), lambda: None) as video:
        return next(video.pictures([0]))


@pytest.mark.parametrize(
    "values",
    [
        GREY * 4,
        GREY * 3 + 29_000,
        GREY.astype(np.int16) * 8 - 1024,
        (GREY.astype(np.int16) - 128).astype(np.int8),
        GREY.astype(np.uint32) * 1000,
        GREY.astype(np.int32) * 70_000 - 10**6,
        (GREY / 250).astype(np.float16),
        (GREY * 1e-9).astype(np.float32),
        GREY / 2 + 160,
    ],
    ids=lambda values: f"{values.dtype}-{values.max():g}",
)
def test_deep_grey_is_scaled_by_the_range_in_use(tmp_path, values):
    tifffile.imwrite(tmp_path / "deep.tif", values)
    assert off_by(tmp_path / "deep.tif", GREY) < 3


@pytest.mark.parametrize("values", [GREY, RGB], ids=["grey", "colour"])
@pytest.mark.parametrize(
    "encode",
    [
        imagecodecs.png_encode,
        imagecodecs.tiff_encode,
        imagecodecs.jpeg2k_encode,
        lambda values: imagecodecs.jpegxl_encode(values, lossless=True, effort=1),
        lambda values: imagecodecs.jpeg8_encode(values, level=98, bitspersample=12),
        lambda values: b"P%d 96 64 65535\n" % (3 + values.ndim) + values.astype(">u2").tobytes(),
    ],
    ids=["png", "tiff", "jpeg2000", "jxl", "jpeg", "pnm"],
)
def test_twelve_bits_in_sixteen_are_read_in_every_format(tmp_path, encode, values):
    (tmp_path / "deep.png").write_bytes(encode(values * 16))
    assert off_by(tmp_path / "deep.png", values) < 4


@given(st.sampled_from([-9999, -3.4e38, 0, 65535, np.nan, np.inf]), st.integers(1, 90))
def test_missing_data_does_not_move_the_scale_however_much_it_covers(marker, percent):
    heights = GREY.astype(np.float32) + 2000
    missing = np.random.default_rng(0).random(GREY.shape) < percent / 100
    heights[missing] = marker
    assert difference(np.asarray(from_samples(heights))[~missing], GREY[~missing]) < 3


def test_hot_pixels_neither_move_the_scale_nor_show():
    counts, random = GREY * 4, np.random.default_rng(0)
    hot = random.random(GREY.shape) < 0.01
    counts[hot] = random.integers(5000, 65536, hot.sum())
    seen = np.asarray(from_samples(counts))
    assert difference(seen[~hot], GREY[~hot]) < 3
    assert difference(seen[hot], GREY[hot]) < 15


def test_a_thin_bright_line_is_not_taken_for_hot_pixels():
    counts = GREY * 4
    counts[30] = 60_000
    assert np.asarray(from_samples(counts))[30, 1:-1].min() == 255


def test_a_sixteen_bit_photo_that_fills_its_range_is_not_stretched():
    soft = RGB * 4 // 5 + 20
    assert difference(from_samples(soft * 257), soft) == 0


def test_a_mask_and_a_plain_picture_survive_scaling():
    mask = (GREY > 250).astype(np.uint16)
    assert difference(from_samples(mask * 3), mask * 255) == 0
    assert np.unique(from_samples(np.full((4, 4), 32768, np.uint16))).tolist() == [128]
    assert np.unique(from_samples(np.full((4, 4), np.nan))).tolist() == [0]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (FIVE_BANDS * 12, {"photometric": "minisblack", "planarconfig": "contig"}),
        (PLANES * 12, {"photometric": "minisblack", "planarconfig": "separate", "compression": "lzw"}),
        (PLANES.astype(np.uint8), {"photometric": "minisblack", "planarconfig": "separate"}),
        (PLANES * 12, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (FIVE_BANDS * 12, {}),
        (FIVE_BANDS[..., :4] * 12, {}),
        (RGB / 255, {"photometric": "rgb", "tile": (32, 32), "bigtiff": True, "byteorder": ">"}),
        (np.rot90(RGB * 12), {"extratags": [(274, "H", 1, 6)]}),
    ],
    ids=["together", "planes", "bytes", "channels", "array", "infrared", "float", "turned"],
)
def test_of_several_bands_the_first_three_are_the_picture(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "bands.tif", values, **options)
    assert off_by(tmp_path / "bands.tif", RGB) < 3


@pytest.mark.parametrize(
    ("colour", "ground"),
    [("white", "black"), ("whitesmoke", "black"), ("black", "white"), ("yellow", "white")],
)
@pytest.mark.parametrize("suffix", ["png", "gif", "tif"])
def test_transparency_goes_on_white_unless_that_hides_the_picture(tmp_path, suffix, colour, ground):
    logo(colour).save(tmp_path / f"logo.{suffix}")
    assert off_by(tmp_path / f"logo.{suffix}", logo(colour, ground).convert("RGB")) < 1


def test_a_white_shape_with_an_outline_stays_on_white():
    outlined = logo("white")
    ImageDraw.Draw(outlined).polygon([(32, 8), (8, 56), (56, 56)], outline="black", width=2)
    assert to_rgb(outlined).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(("colour", "ground"), [("black", "white"), ("white", "black")])
@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        ("vp9.webm", "libvpx-vp9", "yuva420p"),
        ("prores.mov", "prores_ks", "yuva444p10le"),
        ("png.mov", "png", "rgba"),
    ],
)
def test_a_videos_alpha_is_flattened_too(tmp_path, name, codec, layout, colour, ground):
    path = write_video(tmp_path / name, [logo(colour)], codec=codec, layout=layout)
    assert difference(first_frame(path), logo(colour, ground).convert("RGB")) < 3


def test_an_alpha_channel_left_at_zero_hides_no_video(tmp_path):
    unused = PHOTO.copy()
    unused.putalpha(0)
    path = write_video(tmp_path / "screen.mov", [unused], codec="png", layout="rgba")
    assert difference(first_frame(path), PHOTO) == 0


@pytest.mark.parametrize("space", [PROPHOTO, ADOBE_RGB])
@pytest.mark.parametrize(
    ("suffix", "mode"), [("png", "RGB"), ("png", "RGBA"), ("tif", "RGB"), ("webp", "RGB")]
)
def test_a_colour_profile_is_converted_to_srgb(tmp_path, space, suffix, mode):
    stored = ImageCms.profileToProfile(PHOTO, ImageCms.createProfile("sRGB"), io.BytesIO(profile(space)))
    stored.convert(mode).save(tmp_path / f"wide.{suffix}", icc_profile=profile(space), lossless=True)
    assert off_by(tmp_path / f"wide.{suffix}", RGB) < 1 < 5 < difference(stored, RGB)


@pytest.mark.parametrize("embedded", [imagecodecs.cms_profile("srgb"), profile(DISPLAY_P3), b"damaged" * 30])
def test_a_usual_or_damaged_profile_changes_no_pixel(tmp_path, embedded):
    PHOTO.save(tmp_path / "photo.png", icc_profile=embedded)
    assert off_by(tmp_path / "photo.png", RGB) == 0


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(nits):
    light = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000 + 1e-9)[..., None] ** (-1 / 6)
    bright = 0.17883277 * np.log((12 * light - 0.28466892).clip(1e-9)) + 0.55991073
    return np.where(light <= 1 / 12, np.sqrt(3 * light), bright)


def nits(white):
    return (RGB / 255) ** 2.4 @ BT709_TO_BT2020.T * white


def ycbcr(rgb):
    luma = rgb @ [0.2627, 0.678, 0.0593]
    return np.dstack([luma, (rgb[..., 2] - luma) / 1.8814, (rgb[..., 0] - luma) / 1.4746])


def ictcp(light):
    lms = pq(light @ np.transpose([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096)
    return lms @ np.transpose([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096


def tagged_video(path, components, matrix, primaries, transfer):
    planes = (components * [876, 896, 896] + [64, 512, 512]).round().astype(np.uint16) << 6
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", rate=10, width=96, height=64, pix_fmt="yuv444p16le")
        frame = av.VideoFrame.from_ndarray(planes, "yuv444p16le", channel_last=True)
        for tagged in (stream.codec_context, frame):
            tagged.colorspace, tagged.color_primaries, tagged.color_trc = matrix, primaries, transfer
        container.mux(stream.encode(frame) + stream.encode())
    return path


@pytest.mark.parametrize(
    ("components", "tags"),
    [
        (ycbcr(hlg(nits(203))), (9, 9, 18)),
        (ycbcr(pq(nits(203))), (9, 9, 16)),
        (ycbcr(pq(nits(100))), (9, 9, 16)),
        (ycbcr(nits(1) ** (1 / 2.4)), (9, 9, 1)),
        (ictcp(nits(203)), (14, 9, 16)),
        (RGB / 255 @ np.transpose([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4, (8, 1, 1)),
    ],
    ids=["hlg", "pq", "dim pq", "wide gamut", "ictcp", "ycgco"],
)
def test_hdr_and_unusual_matrices_give_the_ordinary_picture(tmp_path, components, tags):
    assert difference(first_frame(tagged_video(tmp_path / "clip.mkv", components, *tags)), RGB) < 4


def test_ordinary_video_that_is_only_tagged_ycgco_keeps_its_colours(tmp_path):
    def tag(stream):
        stream.codec_context.options = {"x264-params": "colormatrix=YCgCo"}

    meadow = Image.new("RGB", (64, 64), "olivedrab")
    meadow.paste("skyblue", (0, 0, 64, 32))
    path = write_video(tmp_path / "tagged.mp4", [meadow], prepare=tag)
    with av.open(str(path)) as container:
        assert next(container.decode()).colorspace == 8
    assert difference(first_frame(path), meadow) < 4


def test_highlights_above_white_keep_their_detail(tmp_path):
    ramp = np.broadcast_to(np.linspace(0, 1000, 96)[:, None], (64, 96, 3))
    row = np.asarray(first_frame(tagged_video(tmp_path / "sun.mkv", ycbcr(pq(ramp)), 9, 9, 16)))[0, :, 1]
    assert 170 < row[20] < row[40] < row[60] < row[80] < 255


@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_an_hdr_photo_gives_the_ordinary_picture(tmp_path, suffix):
    stored, path = (pq(nits(203)) * 255).round().astype(np.uint8), tmp_path / f"hdr.{suffix}"
    if suffix == "avif":
        path.write_bytes(imagecodecs.avif_encode(stored, level=95, speed=10, primaries=9, transfer=16))
    else:
        tags = {"color_primaries": 9, "transfer_characteristics": 16}
        pillow_heif.from_pillow(Image.fromarray(stored)).save(path, quality=95, chroma=444, **tags)
    assert off_by(path, RGB) < 10 < 25 < difference(stored, RGB)
