"""The files behind an index's items. A file is given out only while it is what was indexed."""

import os
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

from acp_retrieval.features.decoding.headers import signatures
from acp_retrieval.features.decoding.pieces import Piece
from acp_retrieval.features.decoding.probe import first_timestamp
from acp_retrieval.features.errors import UserError
from acp_retrieval.features.files import file_digest
from acp_retrieval.pipeline.catalogue.items import Item, readable
from acp_retrieval.pipeline.search.index import Index

Kind = Literal["image", "animation", "video", "features"]

_SLOW_TO_HASH_BYTES = 64 << 20


class Unavailable(UserError):
    """What was asked for is not there, or no longer is."""


class Offline(Unavailable):
    """The file's whole folder is away, as when a drive is unplugged."""


def kind_of(index: Index, item: Item) -> Kind:
    """`features` stands for an item that has no file."""
    if (path := index.path(item)) is None:
        return "features"
    if not item.video:
        return "image"
    with suppress(OSError):
        if path.is_file() and signatures.kind_of(path) is signatures.Kind.ANIMATION:
            return "animation"
    return "video"


def present_file(index: Index, item: Item) -> Path:
    """The item's file, if anything is there under its name. This reads none of it."""
    if (path := index.path(item)) is None:
        raise Unavailable("This item has features but no file. Set `target.media` to see it.")
    try:
        path.stat()
    except PermissionError as error:
        raise _unreadable(error) from None
    except OSError:
        folder = Path(os.path.realpath(path)).parent  # a link may lead to another drive
        if not item.offline and _holds_anything(folder):
            raise Unavailable("The file has gone. `acp index` updates the index.") from None
        raise Offline(
            f"The file is offline: nothing is found in {readable(str(folder))}. "
            "Plug in its drive, or if the folder has gone, run `acp index`."
        ) from None
    return path


def indexed_piece(index: Index, item: Item) -> Piece:
    path = present_file(index, item)
    try:
        if _unchanged(path, item.content, index):
            return item.piece(index.collections)
    except OSError as error:
        raise _unreadable(error) from None
    raise Unavailable("The file has changed since it was indexed. `acp index` updates the index.")


def clock_start(index: Index, item: Item) -> float:
    """The time that a video's own clock gives its first frame, which an item's times count as 0."""
    return _clock_start(indexed_piece(index, item).path, item.content)


def _unreadable(error: OSError) -> Unavailable:
    return Unavailable(f"The file cannot be read: {error.strerror}.")


def _holds_anything(folder: Path) -> bool:
    with suppress(OSError):
        return any(folder.iterdir())
    return False


def _unchanged(path: Path, content: str, index: Index) -> bool:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        return False
    touched = max(status.st_ctime_ns, path.lstat().st_ctime_ns)
    if status.st_size > _SLOW_TO_HASH_BYTES and touched < index.output.folder.stat().st_mtime_ns:
        return True
    return _content(path, (status.st_ino, status.st_size, status.st_mtime_ns, touched)) == content


# The second argument of each of these only keys its cache.


@lru_cache(1024)
def _clock_start(path: str, content: str) -> float:
    return first_timestamp(path)


@lru_cache(1 << 16)
def _content(path: Path, stamp: tuple[int, ...]) -> str:
    return file_digest(path)
