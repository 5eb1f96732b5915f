"""JPEG XL files, through libjxl."""

import io
from contextlib import suppress
from pathlib import Path

from PIL import Image

from acp_retrieval.features.decoding.colour.levels import from_samples
from acp_retrieval.features.decoding.formats import boxes, check_size
from acp_retrieval.features.decoding.stills.opening import load_image

_SIDE_BITS = (9, 13, 18, 30)
_SHAPES = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def read_jxl(path: str) -> Image.Image:
    import imagecodecs

    content = Path(path).read_bytes()
    parts = {box.name: box.start for box in reversed(list(boxes(io.BytesIO(content))))}
    start = parts[b"jxlp"] + 4 if b"jxlp" in parts else parts.get(b"jxlc", 0)
    check_size(*_size(content[start + 2 : start + 12]))
    if b"jbrd" in parts:  # a repacked JPEG, whose profile comes only with the original
        with suppress(imagecodecs.JpegxlError):
            return load_image(bytes(imagecodecs.jpegxl_decode_jpeg(content, numthreads=1)))
    return from_samples(imagecodecs.jpegxl_decode(content, index=0, numthreads=1))


def _size(header: bytes) -> tuple[int, int]:
    """The width and height in a codestream's first bits. The library gives them only with the pixels."""
    bits = int.from_bytes(header, "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (take(5) + 1) if small else take(_SIDE_BITS[take(2)]) + 1

    small = take(1)
    height = side()
    if shape := take(3):
        across, down = _SHAPES[shape - 1]
        return height * across // down, height
    return side(), height
