"""Indexed files and their thumbnails, for showing. A file is given out only while it is what was indexed."""

import stat
from functools import lru_cache
from pathlib import Path
from typing import Literal

from acp_retrieval.features.decoding.formats import IMAGE_SUFFIXES, MediaError
from acp_retrieval.features.decoding.pieces import Piece
from acp_retrieval.features.decoding.thumbnails import thumbnail
from acp_retrieval.features.errors import UserError
from acp_retrieval.features.files import file_digest
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.search.index import Index

Kind = Literal["image", "animation", "video", "features"]

_SMALL, _LARGE = 400, 1600
_CACHED_THUMBNAILS = 2048  # about 60 MB
_SLOW_TO_HASH_BYTES = 64 << 20


class Unavailable(UserError):
    """What was asked for is not there, or no longer is."""


def kind_of(index: Index, item: Item) -> Kind:
    """`features` stands for an item that has no file."""
    if not (index.collections and item.file):
        return "features"
    if not item.video:
        return "image"
    return "animation" if Path(item.file).suffix.lower() in IMAGE_SUFFIXES else "video"


def indexed_piece(index: Index, item: Item) -> Piece:
    if not (index.collections and item.file):
        raise Unavailable("This item has features but no file. Set `target.media` to see it.")
    piece = item.piece(index.collections)
    try:
        if _unchanged(Path(piece.path), item.content, index):
            return piece
    except (FileNotFoundError, NotADirectoryError):
        raise Unavailable("The file has gone. `acp index` updates the index.") from None
    except OSError as error:
        raise Unavailable(f"The file cannot be read: {error.strerror}.") from None
    raise Unavailable("The file has changed since it was indexed. `acp index` updates the index.")


def item_thumbnail(index: Index, item: Item, large: bool) -> bytes:
    """A JPEG, whatever the file's format."""
    piece = indexed_piece(index, item)
    try:
        return thumbnail(piece, _LARGE) if large else _small_thumbnail(piece, item.content)
    except MediaError as error:
        raise Unavailable(f"No picture can be made: {error}.") from None


def picture_thumbnail(path: Path) -> bytes:
    """A JPEG of a still picture from outside the index."""
    try:
        return thumbnail(Piece(str(path), video=False), _SMALL)
    except MediaError as error:
        raise UserError(f"That picture cannot be read: {error}. Try a JPEG, PNG, WebP or HEIC.") from None


def _unchanged(path: Path, content: str, index: Index) -> bool:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        return False
    touched = max(status.st_ctime_ns, path.lstat().st_ctime_ns)
    if status.st_size > _SLOW_TO_HASH_BYTES and touched < index.output.folder.stat().st_mtime_ns:
        return True
    return _content(path, (status.st_ino, status.st_size, status.st_mtime_ns, touched)) == content


# The second argument of each of these only keys its cache.


@lru_cache(_CACHED_THUMBNAILS)
def _small_thumbnail(piece: Piece, content: str) -> bytes:
    return thumbnail(piece, _SMALL)


@lru_cache(1 << 16)
def _content(path: Path, stamp: tuple[int, ...]) -> str:
    return file_digest(path)
