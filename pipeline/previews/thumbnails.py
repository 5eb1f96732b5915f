"""Thumbnails of indexed items, which are kept so that they outlast a restart and an unplugged drive."""

from contextlib import suppress
from pathlib import Path

from acp_retrieval.features.decoding.formats import MediaError
from acp_retrieval.features.decoding.pieces import Piece
from acp_retrieval.features.decoding.thumbnails import thumbnail
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.previews.folder import BoundedFolder
from acp_retrieval.pipeline.previews.originals import Offline, Unavailable, indexed_piece
from acp_retrieval.pipeline.search.index import Index

SMALL, LARGE = 400, 1600
MAX_BYTES = 512 << 20  # some 20,000 photos


class Thumbnails:
    """Only the small size is kept. It stands in for the large one while a file is offline."""

    def __init__(self, folder: Path) -> None:
        self._kept = BoundedFolder(folder, MAX_BYTES)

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
