"""Which files count as media, and how large they may be."""


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


IMAGE_SUFFIXES = _suffixes("avif bmp gif heic heif hif jfif jp2 jpe jpeg jpg mpo pgm png ppm tif tiff webp")
VIDEO_SUFFIXES = _suffixes("3g2 3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv")
ANIMATED_SUFFIXES = _suffixes("gif webp")  # images that count as videos when they have several frames

MAX_IMAGE_PIXELS = 16384 * 16384  # above the 200 megapixels of the largest phone cameras
MAX_FRAME_PIXELS = 8192 * 8192  # twice 8K; a video decoder holds many frames at once


class MediaError(Exception):
    """A file cannot be decoded. The message says why."""
