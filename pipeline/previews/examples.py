"""Pictures that were uploaded to search by. They are kept, so that such a search's URL reopens."""

import tempfile
from pathlib import Path

from acp_retrieval.features.decoding.formats import MediaError
from acp_retrieval.features.decoding.pieces import Piece
from acp_retrieval.features.decoding.thumbnails import thumbnail
from acp_retrieval.features.errors import UserError
from acp_retrieval.features.files import file_digest
from acp_retrieval.pipeline.previews.folder import BoundedFolder
from acp_retrieval.pipeline.previews.originals import Unavailable
from acp_retrieval.pipeline.previews.thumbnails import SMALL

MAX_BYTES = 256 << 20


class Examples:
    def __init__(self, folder: Path) -> None:
        self._kept = BoundedFolder(folder, MAX_BYTES)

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
        return thumbnail(Piece(str(path), video=False), SMALL)
    except MediaError as error:
        raise UserError(f"That picture cannot be read: {error}. Try a JPEG, PNG, WebP or HEIC.") from None
