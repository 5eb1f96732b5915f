"""One index as the page uses it."""

import threading
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Unpack

import numpy as np

from acp_retrieval.flows.serve.captions import Captions, read_all_captions
from acp_retrieval.flows.serve.stamps import Stamps, stamps
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.groups.labels import Group, visual_groups, words_file
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.previews.originals import Unavailable
from acp_retrieval.pipeline.search.filters import Filters
from acp_retrieval.pipeline.search.searcher import Hit, Searcher

_EMBEDDED_PICTURES = 64
_OFFERED_FOLDERS = 300
_encoding = threading.Lock()  # tokenizers and networks take one caller at a time, and indexes share them


class Collection:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.searcher = plan, Searcher(plan)
        self.index, self.notices = self.searcher.index, list(self.searcher.notices)
        self._rows = {name: row for row, name in enumerate(self.index.column("id"))}
        self._embedded = lru_cache(_EMBEDDED_PICTURES)(self._embed)
        # These are read again only when the stamps of their files change.
        self._captions = lru_cache(1)(lambda _: read_all_captions(plan, self.index))
        self._groups = lru_cache(1)(
            lambda _: visual_groups(plan.workdir, self.index, self.captions().matched)
        )

    @property
    def is_adapted(self) -> bool:
        return self.index.card.method != "zero-shot" or self.index.teaching is not None

    @cached_property
    def folders(self) -> list[str]:
        """Choices for the filter, the shallowest first. Those of a single target are relative to it."""
        roots = list(self.index.collections.values())
        held = map(Path, self.searcher.folders())
        above = {folder for path in held for folder in (path, *path.parents)}
        inside = [folder for folder in above if any(map(folder.is_relative_to, roots))]
        if len(roots) == 1:
            inside = [folder.relative_to(roots[0]) for folder in inside if folder != roots[0]]
        return [str(folder) for folder in sorted(inside, key=lambda f: (len(f.parts), f))[:_OFFERED_FOLDERS]]

    def __contains__(self, name: str) -> bool:
        return name in self._rows

    def row(self, name: str) -> int:
        if name not in self._rows:
            raise Unavailable("That item is not in the index. It may have been renamed or removed.")
        return self._rows[name]

    def item(self, name: str) -> Item:
        return self.index.item(self.row(name))

    def version(self) -> str:
        """Differs once a run has published anything that changes what the page lists."""
        return f"{self.index.fingerprint}/{hash(stamps(words_file(self.plan.workdir)))}"

    def captions(self) -> Captions:
        return self._captions(self._caption_stamps())

    def groups(self) -> dict[int, Group]:
        return self._groups(self._caption_stamps() + stamps(words_file(self.plan.workdir)))

    def search(
        self,
        text: str,
        top: int,
        adapted: bool = True,
        right: Sequence[str] = (),
        wrong: Sequence[str] = (),
        **filters: Unpack[Filters],
    ) -> list[Hit]:
        with _encoding:
            return self.searcher.search(text, top, adapted=adapted, right=right, wrong=wrong, **filters)

    def query_notices(self, text: str) -> list[str]:
        with _encoding:
            return self.searcher.query_notices([text] if text else [])

    def like_picture(self, path: Path, top: int, **filters: Unpack[Filters]) -> list[Hit]:
        """The picture's name must settle its content."""
        return self.searcher.similar(self._embedded(path), top, **filters)

    def _embed(self, path: Path) -> np.ndarray:
        with _encoding:
            return self.searcher.embed_files([path])[0]

    def _caption_stamps(self) -> Stamps:
        return stamps(self.plan.typed_captions, *self.plan.teaching.captions)
