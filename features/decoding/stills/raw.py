"""Camera RAW files, through LibRaw."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from acp_retrieval.features.decoding.formats import WORKING_SIDE, MediaError, check_size
from acp_retrieval.features.decoding.stills.opening import open_image, upright

if TYPE_CHECKING:
    from rawpy import RawPy

_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's number for each of LibRaw's


def read_raw(path: str) -> Image.Image:
    """The camera's own preview, which is quick and is what the photographer saw; else the sensor's data."""
    import rawpy

    with Path(path).open("rb") as file, rawpy.RawPy() as raw:
        try:
            raw.open_buffer(file)
            check_size(raw.sizes.raw_width, raw.sizes.raw_height)
            with suppress(rawpy.LibRawError, OSError):
                if min((preview := _preview(raw)).size) >= WORKING_SIDE:
                    return preview
            halve = min(raw.sizes.width, raw.sizes.height) >= 2 * WORKING_SIDE
            return Image.fromarray(raw.postprocess(half_size=halve, use_camera_wb=True).squeeze())
        except rawpy.LibRawError as error:
            raise MediaError(
                "cannot be decoded: a damaged RAW file, or one from an unknown camera"
            ) from error


def _preview(raw: "RawPy") -> Image.Image:
    orientation = _ORIENTATIONS[raw.sizes.flip % 8]
    content = raw.extract_thumb().data
    if not isinstance(content, bytes):
        return upright(Image.fromarray(content.squeeze()), orientation)
    with open_image(content) as image:
        image.draft("RGB", (WORKING_SIDE, WORKING_SIDE))
        image.load()
        return upright(image, orientation)
