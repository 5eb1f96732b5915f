"""What the search page shows of files: originals, cached thumbnails, and uploaded example pictures."""

import os
import re
import tempfile
import threading
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

from acp_retrieval.errors import UserError
from acp_retrieval.features.decoding import formats
from acp_retrieval.features.decoding.formats import MediaError
from acp_retrieval.features.decoding.pieces import Piece
from acp_retrieval.features.decoding.pool import first_timestamp, thumbnail
from acp_retrieval.features.files import MediaFile, digest, file_digest, write_atomically
from acp_retrieval.pipeline.catalogue.file_table import FileTable
from acp_retrieval.pipeline.catalogue.items import Item, readable
from acp_retrieval.pipeline.collections.folder import Availability
from acp_retrieval.pipeline.collections.stamps import Stamp, size_of
from acp_retrieval.pipeline.search.index import Index

Kind = Literal["image", "animation", "video", "features"]

_SLOW_TO_HASH_BYTES = 64 << 20

_KEY = re.compile("[0-9a-f]{32}")
_REFILLED_SHARE = 0.1  # freed at once, so that the folder is not listed at every write

SMALL, LARGE = 400, 1600
MAX_THUMBNAIL_BYTES = 512 << 20  # some 20,000 photos

MAX_EXAMPLE_BYTES = 256 << 20


class Unavailable(UserError):
    """What was asked for is not there, or no longer is."""


class Offline(Unavailable):
    """The file's whole folder is away, as when a drive is unplugged."""


def kind_of(index: Index, item: Item) -> Kind:
    """`features` stands for an item that has no file."""
    if index.path(item) is None:
        return "features"
    if not item.video:
        return "image"
    with suppress(OSError):
        collection = index.collections[item.collection]
        collection.stamp(item.file)  # which refuses a pipe, whose opening would never end
        with collection.file(item.file).open() as file:
            if formats.kind_of(file, item.file) is formats.Kind.ANIMATION:
                return "animation"
    return "video"


def require_present(index: Index, item: Item) -> None:
    """Raise unless something is there under the item's name. This reads none of it."""
    if (path := index.path(item)) is None:
        raise Unavailable("This item has features but no file. Set `target.media` to see it.")
    match item.availability(index.collections):
        case Availability.GONE:
            raise Unavailable("The file has gone. `acp index` updates the index.")
        case Availability.OFFLINE:
            raise Offline(
                f"The file is offline: nothing is found in {readable(str(path.parent))}. "
                "Plug in its drive, or if the folder has gone, run `acp index`."
            )


def indexed_piece(index: Index, item: Item) -> Piece:
    """The item to decode or send, if its file is still what was indexed."""
    require_present(index, item)
    piece = item.piece(index.collections)
    try:
        now = index.collections[item.collection].stamp(item.file)
        if size_of(now) > _SLOW_TO_HASH_BYTES:
            table = FileTable(index.store, writable=False)
            record = table.file(os.path.realpath(index.collections[item.collection].root), item.file)
            if record and record.stamp.startswith(now) and record.content == item.content:
                return piece
        if _content(piece.file, now) == item.content:
            return piece
    except OSError as error:
        raise Unavailable(f"The file cannot be read: {error.strerror}.") from None
    raise Unavailable("The file has changed since it was indexed. `acp index` updates the index.")


def clock_start(index: Index, item: Item) -> float:
    """The time that a video's own clock gives its first frame, which an item's times count as 0."""
    return _clock_start(indexed_piece(index, item).file, item.content)


# The second argument of each of these only keys its cache.


@lru_cache(1024)
def _clock_start(file: MediaFile, content: str) -> float:
    return first_timestamp(file)


@lru_cache(1 << 16)
def _content(file: MediaFile, stamp: Stamp) -> str:
    return file_digest(file.path)


class BoundedFolder:
    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path, self._max_bytes = path, max_bytes
        self._writing = threading.Lock()
        self._room = 0  # what may be added before the folder has to be listed again

    def find(self, key: str) -> Path | None:
        """The file under `key`, which now counts as just used."""
        path = self._path / key
        if not (_KEY.fullmatch(key) and path.is_file()):
            return None
        _mark_used(path)
        return path

    def read(self, key: str) -> bytes | None:
        with suppress(OSError):
            if path := self.find(key):
                return path.read_bytes()
        return None

    def write(self, key: str, content: bytes) -> None:
        with self._writing:
            if len(content) > self._room:
                self._make_room(len(content))
            self._room -= len(content)
        write_atomically(self._path / key, content)
        _mark_used(self._path / key)

    def _make_room(self, needed: int) -> None:
        files = sorted(self._listing(), reverse=True)
        self._room = self._max_bytes - sum(size for _, size, _ in files)
        if self._room < needed:
            while files and self._room < max(needed, _REFILLED_SHARE * self._max_bytes):
                _, size, path = files.pop()
                path.unlink(missing_ok=True)
                self._room += size

    def _listing(self) -> list[tuple[int, int, Path]]:
        """When each of our files was last used, its size and its path."""
        files = []
        for path in self._path.glob("*"):
            with suppress(FileNotFoundError):  # another server has just dropped it
                if _KEY.fullmatch(path.name):
                    status = path.stat()
                    files.append((status.st_mtime_ns, status.st_size, path))
        return files


def _mark_used(path: Path) -> None:
    now = time.time_ns()  # the file system's own clock is too coarse to keep the order
    with suppress(OSError):
        os.utime(path, ns=(now, now))


class Thumbnails:
    """Only the small size is kept. It stands in for the large one while a file is offline."""

    def __init__(self, folder: Path) -> None:
        self._kept = BoundedFolder(folder, MAX_THUMBNAIL_BYTES)

    def get(self, index: Index, item: Item, time: float | None = None, large: bool = False) -> bytes:
        """A JPEG, whatever the file's format. That of a video shows `time`, or else its middle."""
        time = time if item.video else None
        exact, any_moment = digest(item.key, time), digest(item.key)
        try:
            piece = indexed_piece(index, item)
        except Offline:
            if kept := self._kept.read(exact) or self._kept.read(any_moment):
                return kept
            raise
        if large:
            return _made(piece, LARGE, time)
        if kept := self._kept.read(exact):
            return kept
        made = _made(piece, SMALL, time)
        with suppress(OSError):  # a full disk is no reason to show nothing
            self._kept.write(exact, made)
            if item.video and not self._kept.find(any_moment):
                self._kept.write(any_moment, made)
        return made


def _made(piece: Piece, size: int, time: float | None) -> bytes:
    try:
        return thumbnail(piece, size, time)
    except MediaError as error:
        raise Unavailable(f"No picture can be made: {error}.") from None


class Examples:
    def __init__(self, folder: Path) -> None:
        self._kept = BoundedFolder(folder, MAX_EXAMPLE_BYTES)

    def add(self, content: bytes) -> str:
        """Keep a picture, and return the token that stands for it in URLs. Anything else is refused."""
        with tempfile.NamedTemporaryFile() as file:
            file.write(content)
            file.flush()
            _thumbnail(Path(file.name))
            token = file_digest(file.name)
        self._kept.write(token, content)
        return token

    def path(self, token: str) -> Path:
        if path := self._kept.find(token):
            return path
        raise Unavailable("That picture is no longer kept. Upload it again.")

    def thumbnail(self, token: str) -> bytes:
        return _thumbnail(self.path(token))


def _thumbnail(path: Path) -> bytes:
    try:
        # The decoder of still pictures opens nothing that a file points to, as that of videos might.
        return thumbnail(Piece(MediaFile.at(path), video=False), SMALL)
    except MediaError as error:
        raise UserError(f"That picture cannot be read: {error}. Try a JPEG, PNG, WebP or HEIC.") from None
