"""What a URL searches for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Query

from acp_retrieval.errors import UserError
from acp_retrieval.flows.serve.library import Library
from acp_retrieval.pipeline.previews import Examples
from acp_retrieval.pipeline.search.filters import Filters
from acp_retrieval.pipeline.search.searcher import Hit

MAX_TOP = 10_000

Repeated = Annotated[Sequence[str], Query()]


@dataclass(frozen=True)
class SearchParams:
    """A text, items like one in the index, or items like an uploaded picture; with filters and marks."""

    q: str = ""
    like: str = ""
    picture: str = ""
    type: str = ""
    folder: Repeated = ()
    after: str = ""
    before: str = ""
    tag: str = ""
    right: Repeated = ()
    wrong: Repeated = ()

    @property
    def is_search(self) -> bool:
        return bool(self.q.strip() or self.like or self.picture)

    @property
    def is_filtered(self) -> bool:
        return any(self.filters.values())

    @property
    def filters(self) -> Filters:
        folders = [folder for folder in self.folder if folder]
        return Filters(type=self.type, folder=folders, after=self.after, before=self.before, tag=self.tag)

    def with_known_marks(self, library: Library) -> SearchParams:
        """Drop the marks on items that have left the index, so that an old link still opens."""
        right, wrong = ([name for name in names if name in library] for names in (self.right, self.wrong))
        return replace(self, right=right, wrong=wrong)

    def hits(self, library: Library, examples: Examples, top: int, adapted: bool = True) -> list[Hit]:
        if sum(map(bool, (self.q, self.like, self.picture))) > 1:
            raise UserError("Search by one of `q`, `like` and `picture` at a time.")
        if (self.right or self.wrong) and not self.q:
            raise UserError("The marks `right` and `wrong` belong to a search by text, `q`.")
        if self.like:
            return library.searcher.like_row(library.row(self.like), top, **self.filters)
        if self.picture:
            return library.like_picture(examples.path(self.picture), top, **self.filters)
        return library.search(self.q, top, adapted, self.right, self.wrong, **self.filters)
