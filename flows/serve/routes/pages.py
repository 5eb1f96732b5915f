"""The routes that give HTML. All of a page's state is in its URL."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from acp_retrieval.flows.serve.collection import Collection
from acp_retrieval.flows.serve.routes.given import Asked, Current, TheSite
from acp_retrieval.flows.serve.routes.rendering import Paging, render
from acp_retrieval.flows.serve.site import Site
from acp_retrieval.flows.serve.tiles import Tile, hit_tiles, row_tiles
from acp_retrieval.flows.serve.wanted import MAX_TOP, Wanted
from acp_retrieval.pipeline.previews.originals import Unavailable
from acp_retrieval.pipeline.teaching.suggestions import suggested_rows

PAGE_SIZE = 48
SUGGESTED = 12
_COMPARED_RANKS = 1000
_COVER_ITEMS = 4

router = APIRouter()

Page = Annotated[int, Query(ge=1)]


@router.get("/")
def home(
    request: Request, site: TheSite, collection: Current, wanted: Asked, compare: bool = False, page: Page = 1
) -> HTMLResponse:
    """Results, or something to browse while nothing is searched for."""
    if wanted.is_search:
        show = _comparison if compare and wanted.q and collection.is_adapted else _results
        return show(request, site, collection, wanted.with_known_marks(collection), page)
    if wanted.is_filtered or collection.index.partial:  # a partial index is grouped afresh as it grows
        return _items(request, collection, wanted, np.arange(len(collection.index)), page, group=None)
    return _groups(request, collection, page)


@router.get("/keels/{keel}")
def group_by_number(
    request: Request, collection: Current, wanted: Asked, keel: int, page: Page = 1
) -> HTMLResponse:
    if not (group := collection.groups().get(keel)):
        raise Unavailable(f"The index has no keel {keel}. A new model numbers its keels afresh.")
    return _items(request, collection, wanted, group.rows, page, group=group)


@router.get("/group")
def group_of_item(
    request: Request, collection: Current, wanted: Asked, of: str, page: Page = 1
) -> HTMLResponse:
    """Unlike a keel's number, an item means the same after the next run."""
    return group_by_number(request, collection, wanted, int(collection.index.keels[collection.row(of)]), page)


@router.get("/captions")
def captioning(
    request: Request, collection: Current, skip: Annotated[int, Query(ge=0, le=MAX_TOP)] = 0
) -> HTMLResponse:
    """The next items to caption, after the first `skip`."""
    rows = suggested_rows(collection.plan, collection.index, skip + SUGGESTED)[skip:]
    tiles = row_tiles(collection, rows)
    return render(request, collection, "captioning.html", tiles=tiles, skip=skip, verdict=True)


@router.get("/notices")
def notices(request: Request, collection: Current, verdict: bool = False) -> HTMLResponse:
    """The part of every page that follows a run."""
    return render(request, collection, "notices.html", verdict=verdict)


def _results(request: Request, site: Site, collection: Collection, wanted: Wanted, page: int) -> HTMLResponse:
    top = min(page * PAGE_SIZE + 1, MAX_TOP)  # one more than is shown tells whether a page follows
    hits = wanted.hits(collection, site.examples, top)
    paging = Paging(page, PAGE_SIZE, len(hits), whole=len(hits) < top)
    return _listing(
        request,
        collection,
        "results.html",
        hit_tiles(collection, hits[paging.span]),
        paging=paging,
        wanted=wanted,
        examples=row_tiles(collection, [collection.row(wanted.like)] if wanted.like else []),
        rejected=row_tiles(collection, map(collection.row, wanted.wrong)),
    )


def _comparison(
    request: Request, site: Site, collection: Collection, wanted: Wanted, page: int
) -> HTMLResponse:
    depth = min(max(page * PAGE_SIZE + 1, _COMPARED_RANKS), MAX_TOP)
    rankings = [wanted.hits(collection, site.examples, depth, adapted) for adapted in (True, False)]
    known = max(map(len, rankings))
    paging = Paging(page, PAGE_SIZE, known, whole=known < depth)
    adapted, unadapted = (hit_tiles(collection, hits[paging.span]) for hits in rankings)
    ranks = [{hit.id: rank for rank, hit in enumerate(hits, 1)} for hits in rankings]
    sides = {"adapted": (adapted, ranks[1]), "unadapted": (unadapted, ranks[0])}
    return _listing(
        request, collection, "compare.html", adapted + unadapted, sides=sides, depth=depth, paging=paging
    )


def _items(
    request: Request, collection: Collection, wanted: Wanted, rows: np.ndarray, page: int, **values: Any
) -> HTMLResponse:
    rows = _passing(rows, collection.searcher.allowed(**wanted.filters))
    paging = Paging(page, PAGE_SIZE, len(rows))
    tiles = row_tiles(collection, rows[paging.span])
    return _listing(request, collection, "items.html", tiles, paging=paging, wanted=wanted, **values)


def _groups(request: Request, collection: Collection, page: int) -> HTMLResponse:
    allowed = collection.searcher.allowed()
    members = [(group, _passing(group.rows, allowed)) for group in collection.groups().values()]
    members = [(group, rows) for group, rows in members if len(rows)]
    paging = Paging(page, PAGE_SIZE // 2, len(members))
    covers = [
        (group, len(rows), row_tiles(collection, rows[:_COVER_ITEMS])) for group, rows in members[paging.span]
    ]
    return render(request, collection, "groups.html", covers=covers, paging=paging)


def _passing(rows: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    return rows if allowed is None else rows[allowed[rows]]


def _listing(
    request: Request, collection: Collection, template: str, tiles: list[Tile], **values: Any
) -> HTMLResponse:
    """The item that the URL opens is `unlisted` if a newer index has moved it to another page."""
    opened = request.query_params.get("open", "")
    elsewhere = opened in collection and all(tile.id != opened for tile in tiles)
    unlisted = row_tiles(collection, [collection.row(opened)] if elsewhere else [])
    return render(request, collection, template, tiles=tiles, unlisted=unlisted, **values)
