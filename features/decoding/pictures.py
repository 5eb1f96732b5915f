"""Still pictures: opening them upright in 8-bit RGB, and cutting a network's view out of them."""

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from acp_retrieval.features.decoding.formats import MAX_IMAGE_PIXELS, MediaError
from acp_retrieval.features.decoding.pieces import View

# Large pictures and frames are reduced while decoding, but not below this short side. It is the same
# for every expert, so that one expert's features do not depend on which others were asked for.
WORKING_SIDE = 512
_PANORAMA = 3  # long side over short side
_STRIP = 16
_SENT_WHOLE_PIXELS = 2 * WORKING_SIDE**2  # sending more takes longer than resizing it here

# Pillow knows more formats, and hands some of them to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM", "JPEG2000", "AVIF")


def open_image(path: str) -> Image.Image:
    """The file with its header read and its size checked, but no pixel decoded."""
    try:
        image: Image.Image = Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        image = _open_heif(path)
    if image.width * image.height > MAX_IMAGE_PIXELS:
        image.close()
        raise MediaError(
            f"{image.width}×{image.height} pixels is over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels"
        )
    return image


def _open_heif(path: str) -> Image.Image:
    import pillow_heif

    pillow_heif.register_heif_opener()
    try:
        return Image.open(path, formats=("HEIF",))
    except UnidentifiedImageError:
        raise MediaError("not an image in a known format") from None


def read_picture(path: str) -> Image.Image:
    """The file's first picture, upright, in RGB."""
    with open_image(path) as image:
        image.draft("RGB", (WORKING_SIDE, WORKING_SIDE))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image)


def to_rgb(image: Image.Image) -> Image.Image:
    """8-bit RGB at no more than twice the working size, with transparency flattened on white."""
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        layer = _reduce(_convert(image, "RGBA"))
        flat = Image.new("RGB", layer.size, "white")
        flat.paste(layer, mask=layer)
        return flat
    return _reduce(_convert(image, "RGB"))


def _convert(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # convert() would copy a gigabyte


def _reduce(image: Image.Image) -> Image.Image:
    factor = min(image.size) // WORKING_SIDE
    return image.reduce(factor) if factor > 1 else image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    values = np.asarray(image)
    if image.mode.startswith("I;16"):
        return Image.fromarray((values >> 8).astype(np.uint8))
    # These modes state no range, so take the smallest usual one that holds the values.
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    peak = float(values.max())
    values *= 255 / next((top for top in (1, 255, 65535) if peak <= top), peak)
    return Image.fromarray(values.clip(0, 255, out=values).round(out=values).astype(np.uint8))


def render(picture: Image.Image, view: View) -> np.ndarray:
    """The view's pixels, uint8 (height, width, 3), or the whole picture where the device will resize it."""
    if view.whole:  # a library would enlarge a thin strip whole, to gigabytes, before it cropped
        width, height = (min(side, _STRIP * min(picture.size)) for side in picture.size)
        left, top = (picture.width - width) // 2, (picture.height - height) // 2
        return np.asarray(picture.crop((left, top, left + width, top + height)))
    larger = min(picture.size) > max(view.crop)
    if view.on_device and larger and picture.width * picture.height <= _SENT_WHOLE_PIXELS:
        return np.asarray(picture)
    height, width, top, left = view.geometry(picture.height, picture.width)
    bottom, right = top + view.crop[0], left + view.crop[1]
    method = Image.Resampling[view.interpolation.upper()]
    if max(height, width) <= _PANORAMA * min(height, width):
        return np.asarray(picture.resize((width, height), method).crop((left, top, right, bottom)))
    # Resizing only the cropped box differs by rounding, but costs no more than a square picture does.
    across, down = picture.width / width, picture.height / height
    box = (left * across, top * down, min(right * across, picture.width), min(bottom * down, picture.height))
    return np.asarray(picture.resize((right - left, bottom - top), method, box))
