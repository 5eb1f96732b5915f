"""One index as the page uses it, and the switch to a newer one."""

import secrets
import threading
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.engine.workdir import POINTER
from acp_retrieval.pipeline.errors import UserError
from acp_retrieval.pipeline.plan import Plan, load_plan
from acp_retrieval.pipeline.report.keels import Members, keel_members
from acp_retrieval.pipeline.search.previews import Unavailable, picture_thumbnail
from acp_retrieval.pipeline.search.searcher import Hit, Searcher

_UPLOADS_KEPT = 64


@dataclass(frozen=True)
class Upload:
    embedding: np.ndarray
    thumbnail: bytes


class Collection:
    def __init__(self, plan: Plan) -> None:
        self.searcher = Searcher(plan)
        self.index, self.notices = self.searcher.index, list(self.searcher.notices)
        self._rows = {item.id: row for row, item in enumerate(self.index.items)}
        self._embeddings = self.index.adapted.embeddings
        self._uploads: OrderedDict[str, Upload] = OrderedDict()
        self._encoding = threading.Lock()  # tokenizers and networks take one caller at a time

    @cached_property
    def keels(self) -> Members:
        return keel_members(self.index.keels, self.index.keel_cosines)

    def row(self, name: str) -> int:
        if name not in self._rows:
            raise Unavailable("That item is not in the index. It may have been renamed or removed.")
        return self._rows[name]

    def item(self, name: str) -> Item:
        return self.index.item(self.row(name))

    def search(self, text: str, top: int, adapted: bool = True) -> list[Hit]:
        with self._encoding:
            return self.searcher.search(text, top, adapted=adapted)

    def like_item(self, name: str, top: int) -> list[Hit]:
        row = self.row(name)
        return [hit for hit in self.searcher.similar(self._embeddings[row], top + 1) if hit.row != row][:top]

    def like_upload(self, token: str, top: int) -> list[Hit]:
        return self.searcher.similar(self.upload(token).embedding, top)

    def add_upload(self, path: Path) -> str:
        """Embed the picture at `path`, and return the token that stands for it in URLs."""
        token, small = secrets.token_hex(8), picture_thumbnail(path)
        with self._encoding:
            self._uploads[token] = Upload(self.searcher.embed_files([path])[0], small)
            if len(self._uploads) > _UPLOADS_KEPT:
                self._uploads.popitem(last=False)
        return token

    def upload(self, token: str) -> Upload:
        if upload := self._uploads.get(token):
            return upload
        raise Unavailable("That picture is no longer held. Upload it again.")


class Latest:
    """The workdir's newest index. While a newer one cannot be opened, the one before goes on serving."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._opening = threading.Lock()
        self._seen = self._pointer()
        self._collection = Collection(plan)

    def get(self) -> Collection:
        with self._opening:
            if (pointer := self._pointer()) != self._seen:
                self._seen = pointer
                try:
                    self._collection = Collection(self._edited_plan())
                except UserError as error:
                    kept = self._collection
                    kept.notices = [
                        *kept.searcher.notices,
                        f"These results are from the earlier index. {error}",
                    ]
            return self._collection

    def _pointer(self) -> tuple[int, int] | None:
        """Changes whenever an index is published."""
        with suppress(OSError):
            status = (self._plan.workdir / POINTER).stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def _edited_plan(self) -> Plan:
        """A new index usually follows an edit of the config, without which it would look out of date."""
        with suppress(UserError):
            edited = load_plan(self._plan.path, self._plan.overrides)
            if edited.workdir == self._plan.workdir:
                self._plan = edited
        return self._plan
