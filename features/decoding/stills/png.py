"""PNG files, including those with 16-bit colour or unreadable metadata."""

import zlib
from contextlib import suppress
from pathlib import Path

from PIL import Image

from acp_retrieval.features.decoding.colour.levels import from_samples
from acp_retrieval.features.decoding.formats import MediaError
from acp_retrieval.features.decoding.headers.truncation import ends_in_zero
from acp_retrieval.features.decoding.stills.opening import (
    Source,
    head_of,
    load_image,
    open_image,
    orientation_of,
    upright,
)

_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_USEFUL_CHUNKS = (b"eXIf", b"cICP", b"iCCP", b"acTL", b"fcTL", b"fdAT")
_END = b"\0\0\0\0IEND\xaeB`\x82"


def read_png(path: str) -> Image.Image:
    if not ends_in_zero(path):  # zeros could be decoded as if they were the rest of the picture
        with suppress(OSError, SyntaxError, ValueError):
            return _load(path)
    return _load(bare_png(path))


def bare_png(path: str) -> bytes:
    """The file without its text, and without any other metadata that fails its checksum."""
    content = Path(path).read_bytes()
    kept, position = [content[:8]], 8
    while (name := content[position + 4 : position + 8]).isalpha():
        chunk = content[position : position + 12 + int.from_bytes(content[position : position + 4])]
        intact = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if name in _PIXEL_CHUNKS and not intact:
            raise MediaError("cannot be decoded: the picture's data is damaged or cut short")
        if name in _PIXEL_CHUNKS + _USEFUL_CHUNKS and intact:
            kept.append(chunk)
        position += len(chunk)
    return b"".join([*kept, _END])


def has_deep_colour(source: Source) -> bool:
    return head_of(source)[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # the bits, and the colour type


def _load(source: Source) -> Image.Image:
    if not has_deep_colour(source):
        return load_image(source)
    import imagecodecs  # Pillow would keep only the upper byte of each sample

    with open_image(source) as image:
        image.load()
        if "nclx_profile" in image.info:  # the values have a stated meaning
            return upright(image, orientation_of(image))
        samples = imagecodecs.png_decode(bare_png(source) if isinstance(source, str) else source)
        return upright(from_samples(samples, profile=image.info.get("icc_profile")), orientation_of(image))
