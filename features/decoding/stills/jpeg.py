"""JPEG files, including those with no end marker, with unreadable metadata or of 12 bits."""

import random
import re
from contextlib import suppress
from pathlib import Path

from PIL import Image

from acp_retrieval.features.decoding.colour.levels import from_samples
from acp_retrieval.features.decoding.formats import MediaError, check_size
from acp_retrieval.features.decoding.headers.truncation import ends_in_zero
from acp_retrieval.features.decoding.stills.opening import load_image

_END = b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff+([^\0\xff])(..)", re.DOTALL)
_SCAN = 0xDA
_FRAMES = (0xC0, 0xC1, 0xC2, 0xC3)
_METADATA = {0xE1, *range(0xE3, 0xEE), 0xEF, 0xFE}  # all but JFIF, the profile and Adobe's colour transform
# Could pass for more of a picture, with or without restart markers.
_NOISE = b"".join(
    random.Random(n).randbytes(512).replace(b"\xff", b"") + bytes([0xFF, 0xD0 + n % 8]) for n in range(9)
)


def read_jpeg(path: str) -> Image.Image:
    if not ends_in_zero(path):  # zeros would be decoded as if they were the rest of the picture
        with suppress(OSError):
            return load_image(path)
    content = Path(path).read_bytes()
    content = content[: len(content.rstrip(b"\0")) + 1]  # one zero may be the picture's own
    try:
        return _load_if_whole(content)
    except OSError:
        return _load_bare(content)


def _load_if_whole(content: bytes) -> Image.Image:
    """The decoder makes up whatever is missing. Nothing is, if what follows makes no difference."""
    picture = load_image(content + _END)
    with suppress(OSError):
        if picture.tobytes() == load_image(content + _NOISE + _END).tobytes():
            return picture
    raise MediaError("cannot be decoded: the file ends before the picture does")


def _load_bare(content: bytes) -> Image.Image:
    """The picture without the segments that only describe it."""
    kept, position, frame = [content[:2]], 2, b""
    while (segment := _SEGMENT.match(content, position)) and (marker := ord(segment[1])) != _SCAN:
        position = segment.start(2) + max(2, int.from_bytes(segment[2]))
        if marker in _FRAMES:
            frame = content[segment.end() : position]
        if marker not in _METADATA:
            kept.append(content[segment.start() : position])
    bare = b"".join([*kept, content[position:]])
    if frame and frame[0] > 8 and _END in content[position:]:
        import imagecodecs

        check_size(int.from_bytes(frame[3:5]), int.from_bytes(frame[1:3]))
        return from_samples(imagecodecs.jpeg8_decode(bare))
    return _load_if_whole(bare)
