"""The routes that give HTML. All of a page's state is in its URL."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse

from acp_retrieval.flows.serve.api import MAX_TOP, MAX_UPLOAD_BYTES, Current, Wanted
from acp_retrieval.flows.serve.collection import Collection
from acp_retrieval.flows.serve.tiles import Tile, tile
from acp_retrieval.pipeline.report.page import template_environment
from acp_retrieval.pipeline.search.previews import Unavailable
from acp_retrieval.pipeline.search.searcher import Hit

PAGE_SIZE = 48
_COMPARED_RANKS = 1000
_COVER_ITEMS = 4

router = APIRouter()
_templates = template_environment(Path(__file__).parent / "templates")

Page = Annotated[int, Query(ge=1)]


@dataclass(frozen=True)
class Paging:
    """One page of a list of `total` things."""

    number: int
    total: int
    size: int

    def __post_init__(self) -> None:
        if self.number > 1 and self.span.start >= self.total:
            raise Unavailable(f"There is no page {self.number:,}: the list ends before it.")

    @property
    def span(self) -> slice:
        return slice((self.number - 1) * self.size, min(self.number * self.size, self.total))


def render(
    request: Request, collection: Collection, name: str, status: int = 200, **values: Any
) -> HTMLResponse:
    def link(page: int) -> str:
        return "?" + request.url.include_query_params(page=page).query

    content = _templates.get_template(name).render(
        index=collection.index,
        notices=collection.notices,
        asked=request.query_params,
        max_upload=MAX_UPLOAD_BYTES,
        page_link=link,
        **values,
    )
    return HTMLResponse(content, status)


@router.get("/")
def home(
    request: Request,
    collection: Current,
    wanted: Annotated[Wanted, Depends()],
    compare: bool = False,
    page: Page = 1,
) -> HTMLResponse:
    """Results, or the visual keels while nothing is searched for."""
    index = collection.index
    if not (wanted.q.strip() or wanted.like or wanted.picture):
        return _keels(request, collection, page)
    paging = Paging(page, min(len(index) - bool(wanted.like), MAX_TOP), PAGE_SIZE)
    if compare and wanted.q and index.card.method != "zero-shot":
        depth = max(paging.span.stop, _COMPARED_RANKS)
        rankings = [wanted.hits(collection, depth, adapted) for adapted in (True, False)]
        adapted, unadapted = (_tiles(collection, hits[paging.span]) for hits in rankings)
        ranks = [{hit.id: rank for rank, hit in enumerate(hits, 1)} for hits in rankings]
        sides = {"adapted": (adapted, ranks[1]), "unadapted": (unadapted, ranks[0])}
        return render(request, collection, "compare.html", sides=sides, depth=depth, paging=paging)
    hits = wanted.hits(collection, max(paging.span.stop, 1))
    example = tile(index, collection.row(wanted.like)) if wanted.like else None
    tiles = _tiles(collection, hits[paging.span])
    return render(request, collection, "results.html", tiles=tiles, example=example, paging=paging)


@router.get("/keels/{keel}")
def keel_page(request: Request, collection: Current, keel: int, page: Page = 1) -> HTMLResponse:
    if keel not in collection.keels:
        raise Unavailable(f"The index has no keel {keel}. A new model numbers its keels afresh.")
    index, rows = collection.index, collection.keels[keel]
    paging = Paging(page, len(rows), PAGE_SIZE)
    tiles = [tile(index, row, float(index.keel_cosines[row])) for row in rows[paging.span]]
    return render(request, collection, "keel.html", keel=keel, tiles=tiles, paging=paging)


def _keels(request: Request, collection: Collection, page: int) -> HTMLResponse:
    paging = Paging(page, len(collection.keels), PAGE_SIZE // 2)
    covers = [
        (keel, len(rows), [tile(collection.index, row) for row in rows[:_COVER_ITEMS]])
        for keel, rows in list(collection.keels.items())[paging.span]
    ]
    return render(request, collection, "keels.html", covers=covers, paging=paging)


def _tiles(collection: Collection, hits: list[Hit]) -> list[Tile]:
    return [tile(collection.index, hit.row, hit.score) for hit in hits]
