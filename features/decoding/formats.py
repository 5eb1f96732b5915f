"""Which files count as media, and how large they may be."""


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


RAW_SUFFIXES = _suffixes(
    "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf rw2 rwl sr2 srf srw"
)
IMAGE_SUFFIXES = RAW_SUFFIXES | _suffixes(
    "apng avif avifs bmp gif heic heif hif j2k jfif jp2 jpe jpeg jpg jxl mpo pbm pfm pgm png pnm ppm "
    "tif tiff webp"
)
VIDEO_SUFFIXES = _suffixes(
    "3g2 3gp 3gpp asf avi divx dv f4v flv m1v m2t m2ts m2v m4v mkv mod mov mp4 mpe mpeg mpg mqv mts mxf "
    "ogm ogv qt tod ts vob vro webm wmv"
)
SHARED_SUFFIXES = _suffixes("mod mts ts")  # also those of TypeScript, of Go's and Fortran's modules, and more

READERS_VERSION = 2  # raising it has the files that earlier readers refused tried again

MAX_IMAGE_PIXELS = 16384 * 16384  # above the 200 megapixels of the largest phone cameras
MAX_IMAGE_BYTES = 4 * 10**9  # once decoded; only pictures of many bands or bits reach it
MAX_FRAME_PIXELS = 8192 * 8192  # twice 8K; a video decoder holds many frames at once

# Large pictures and frames are reduced while decoding, but not below this short side. It is the same
# for every expert, so that one expert's features do not depend on which others were asked for.
WORKING_SIDE = 512


class MediaError(Exception):
    """A file cannot be decoded. The message says why."""


class TooLarge(MediaError):
    """A picture is past a limit, and was not decoded."""


def check_size(width: int, height: int, decoded_bytes: int = 0) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise TooLarge(f"{width}×{height} pixels is over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels")
    if decoded_bytes > MAX_IMAGE_BYTES:
        raise TooLarge(f"{decoded_bytes / 10**9:.1f} GB is over the limit of {MAX_IMAGE_BYTES // 10**9} GB")
