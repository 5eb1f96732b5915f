import io
import zlib

import av
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageDraw, PngImagePlugin

from acp_retrieval.features.decoding.footage import open_footage
from acp_retrieval.features.decoding.formats import MediaError
from acp_retrieval.features.decoding.pictures import read_picture
from acp_retrieval.features.decoding.pool import probe
from acp_retrieval.features.files import MediaFile
from tests.features.media import difference, scene, with_zero_tail, write_video

pillow_heif.register_heif_opener()

PHOTO = scene(size=(128, 96))
FRAMES = [scene(seed, (64, 48)) for seed in range(12)]
JPEGS = [{}, {"progressive": True}, {"restart_marker_rows": 1}]


def encoded(kind, picture=PHOTO, **options):
    content = io.BytesIO()
    picture.save(content, kind, **options)
    return content.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "picture.jpg").write_bytes(content)
        return read_picture(MediaFile.at(tmp_path / "picture.jpg"))

    return read


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF", "JPEG2000", "TIFF", "BMP"])
def test_zeros_in_place_of_a_picture_are_damage_and_zeros_after_it_are_not(read, kind):
    whole = encoded(kind)
    assert difference(read(whole + bytes(5000)), read(whole)) == 0
    with pytest.raises(MediaError, match=r"^damaged: .* zeros"):
        read(with_zero_tail(whole + bytes(200)))


@pytest.mark.parametrize("kind", ["BMP", "TIFF", "PPM", "WEBP"])
def test_a_black_border_or_ground_is_not_damage(read, kind):
    for shape in ("rectangle", "ellipse"):
        mask = Image.new("1", PHOTO.size)
        getattr(ImageDraw.Draw(mask), shape)((0, 20, 127, 70), fill=1)
        picture = Image.composite(PHOTO, Image.new("RGB", PHOTO.size), mask)
        assert difference(read(encoded(kind, picture, lossless=True)), picture) == 0


@pytest.mark.parametrize("options", JPEGS)
def test_a_jpeg_with_no_end_marker_is_read_only_if_it_is_whole(read, options):
    whole = encoded("JPEG", **options)
    assert difference(read(whole[:-2]), read(whole)) == 0
    for end in range(len(whole) - 500, len(whole) - 20, 37):
        with pytest.raises(MediaError, match="ends before the picture does"):
            read(whole[:end])


def test_a_jpeg_cut_at_a_restart_marker_is_not_whole(read):
    whole = encoded("JPEG", restart_marker_rows=1)
    with pytest.raises(MediaError, match="ends before the picture does"):
        read(whole[: whole.rindex(b"\xff\xd3")])


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits"])
@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_a_tiff_cut_short_or_ending_in_zeros_fails(read, depth, compression):
    whole = io.BytesIO()
    tifffile.imwrite(whole, np.asarray(PHOTO).astype(depth) | 1, compression=compression, rowsperstrip=16)
    cut = whole.getvalue()[: whole.getbuffer().nbytes * 3 // 5]
    with pytest.raises((OSError, ValueError, RuntimeError)):
        read(cut)
    with pytest.raises(MediaError, match=r"^damaged"):
        read(cut.ljust(whole.getbuffer().nbytes, b"\0"))


def test_a_motion_photo_is_whole_though_its_clip_is_not(read):
    whole = encoded("JPEG")
    assert difference(read(whole + b"\0\0\0\x18ftypmp42" + bytes(9000)), read(whole)) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
def test_unreadable_exif_does_not_matter(read, kind):
    exif = Image.Exif()
    exif[0x010F] = "a camera"
    whole = encoded(kind, exif=exif.tobytes())
    assert difference(read(whole.replace(b"MM\0*", b"XX\0\0")), read(whole)) == 0


@pytest.mark.parametrize(
    "orientation", [b"\3\0\1\0\0\0\6\0\0\0", b"\1\0\1\0\0\0\6\0\0\0", b"\2\0\2\0\0\0006\0\0\0"]
)
def test_mistyped_exif_still_turns_the_picture(read, orientation):
    resolution_as_text = b"\x1a\1\2\0\3\0\0\00072\0\0"
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0\x12\1" + orientation + resolution_as_text + bytes(4)
    assert difference(read(encoded("JPEG", PHOTO.rotate(90, expand=True), exif=exif, quality=95)), PHOTO) < 5


def test_a_pngs_large_or_damaged_text_and_missing_end_do_not_matter(read):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "x" * 17_000_000, zip=True)
    whole, chunk = encoded("PNG"), b"tEXta\0b"
    damaged = (3).to_bytes(4) + chunk + (zlib.crc32(chunk) ^ 1).to_bytes(4)
    for content in (encoded("PNG", pnginfo=text), whole[:33] + damaged + whole[33:], whole[:-12]):
        assert difference(read(content), PHOTO) == 0


def test_a_jpeg_xl_file_past_the_pixel_limit_is_refused_by_its_header(read):
    square_of_60000 = (2 << 1 | 59_999 << 3 | 1 << 21).to_bytes(10, "little")
    with pytest.raises(MediaError, match="60000×60000 pixels is over the limit"):
        read(b"\xff\x0a" + square_of_60000)
    with pytest.raises(MediaError, match=r"^damaged"):
        read(with_zero_tail(imagecodecs.jpegxl_encode(np.asarray(PHOTO), effort=1)))


@pytest.mark.parametrize(
    ("suffix", "codec", "muxer"),
    [
        ("mp4", "mpeg4", None),
        ("mp4", "mpeg4", {"movflags": "faststart"}),
        ("mp4", "mpeg4", {"movflags": "frag_every_frame+empty_moov"}),
        ("mkv", "mpeg4", None),
        ("avi", "mpeg4", None),
        ("flv", "flv", None),
        ("ts", "mpeg2video", None),
        ("vob", "mpeg2video", None),
    ],
)
def test_zeros_in_place_of_a_video_are_lasting_damage_and_padding_is_not(tmp_path, suffix, codec, muxer):
    whole = write_video(
        tmp_path / f"whole.{suffix}", FRAMES * 2, fps=25, codec=codec, muxer=muxer
    ).read_bytes()
    (tmp_path / f"padded.{suffix}").write_bytes(whole + bytes(150))
    (tmp_path / f"stopped.{suffix}").write_bytes(with_zero_tail(whole))
    clean, padded, stopped = probe(
        [MediaFile.at(tmp_path / f"{name}.{suffix}") for name in ("whole", "padded", "stopped")]
    )
    assert padded == clean
    assert stopped.reason.startswith("damaged")
    assert not stopped.transient


def test_silence_at_the_end_of_a_video_is_not_damage(tmp_path):
    with av.open(str(tmp_path / "quiet.mov"), "w", options={"movflags": "faststart"}) as container:
        video = container.add_stream("mpeg4", rate=10, width=64, height=48)
        sound = container.add_stream("pcm_s16le", rate=8000, layout="mono")
        container.mux(video.encode(av.VideoFrame.from_image(FRAMES[0])) + video.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), format="s16", layout="mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence) + sound.encode())
    assert (tmp_path / "quiet.mov").read_bytes().endswith(bytes(10_000))
    with open_footage(MediaFile.at(tmp_path / "quiet.mov"), lambda: None) as footage:
        assert footage.duration == pytest.approx(0.1)


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "AVIF"])
def test_zeros_in_place_of_an_animations_frames_are_damage(tmp_path, kind):
    whole = encoded(kind, FRAMES[0], save_all=True, append_images=FRAMES[1:4])
    (tmp_path / "stopped.gif").write_bytes(with_zero_tail(whole))
    (answer,) = probe([MediaFile.at(tmp_path / "stopped.gif")])
    assert answer.reason.startswith("damaged")
