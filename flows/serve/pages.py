"""The routes that give HTML. All of a page's state is in its URL."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

import numpy as np
from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from acp_retrieval.flows.serve.api import MAX_UPLOAD_BYTES
from acp_retrieval.flows.serve.dependencies import CurrentLibrary, CurrentSite, Params, Site, site_of
from acp_retrieval.flows.serve.library import Library
from acp_retrieval.flows.serve.search_params import MAX_TOP, SearchParams
from acp_retrieval.pipeline.captions.entries import MAX_CAPTION_CHARACTERS, storable
from acp_retrieval.pipeline.catalogue.items import Item, readable
from acp_retrieval.pipeline.previews import Kind, Offline, Unavailable, kind_of, require_present
from acp_retrieval.pipeline.report.page import template_environment
from acp_retrieval.pipeline.search.index import Index
from acp_retrieval.pipeline.search.searcher import Hit
from acp_retrieval.pipeline.teaching import suggested_rows

PAGE_SIZE = 48
SUGGESTED = 12
_COMPARED_RANKS = 1000
_COVER_ITEMS = 4

router = APIRouter()

Page = Annotated[int, Query(ge=1)]

_templates = template_environment(Path(__file__).parent / "templates")
_templates.globals |= {"max_upload": MAX_UPLOAD_BYTES, "max_caption": MAX_CAPTION_CHARACTERS}


@dataclass(frozen=True)
class Tile:
    """What the page shows of one item. The viewer's script gets it as JSON."""

    id: str
    content: str
    name: str
    path: str
    copies: list[str]
    companions: list[str]  # a Live Photo's clip, or a RAW file
    date: str
    kind: Kind
    score: float | None
    time: float  # where a video starts to play, in seconds
    moment: str  # `time` as a clock shows it
    span: str  # of a part of a video
    thumbnail: str
    file: str
    absence: str  # why the file cannot be opened
    offline: bool
    group: str
    caption: str  # the one that the page edits
    other_captions: list[str]


@dataclass(frozen=True)
class Paging:
    """One page of a list. `known` is the list's length if it is `whole`, and otherwise a lower bound."""

    number: int
    size: int
    known: int
    whole: bool = True

    def __post_init__(self) -> None:
        if self.number > 1 and self.span.start >= self.known:
            raise Unavailable(f"There is no page {self.number:,}: the list ends before it.")

    @property
    def span(self) -> slice:
        return slice((self.number - 1) * self.size, min(self.number * self.size, self.known))


@router.get("/")
def home(
    request: Request,
    site: CurrentSite,
    library: CurrentLibrary,
    params: Params,
    compare: bool = False,
    page: Page = 1,
) -> HTMLResponse:
    """Show a search's results, or without a search the groups or the filtered items."""
    if params.is_search:
        show = _comparison if compare and params.q and library.is_adapted else _results
        return show(request, site, library, params.with_known_marks(library), page)
    if params.is_filtered or library.index.partial:  # a partial index is grouped afresh as it grows
        return _items(request, library, params, np.arange(len(library.index)), page, group=None)
    return _groups(request, library, page)


@router.get("/keels/{keel}")
def group_by_number(
    request: Request, library: CurrentLibrary, params: Params, keel: int, page: Page = 1
) -> HTMLResponse:
    if not (group := library.groups().get(keel)):
        raise Unavailable(f"The index has no keel {keel}. A new model numbers its keels afresh.")
    return _items(request, library, params, group.rows, page, group=group)


@router.get("/group")
def group_of_item(
    request: Request, library: CurrentLibrary, params: Params, of: str, page: Page = 1
) -> HTMLResponse:
    """Show an item's group. Unlike a link by a keel's number, this one still works after the next run."""
    return group_by_number(request, library, params, int(library.index.keels[library.row(of)]), page)


@router.get("/captions")
def captioning(
    request: Request, library: CurrentLibrary, skip: Annotated[int, Query(ge=0, le=MAX_TOP)] = 0
) -> HTMLResponse:
    """Show the next items to caption, after the first `skip`."""
    rows = suggested_rows(library.plan, library.index, skip + SUGGESTED)[skip:]
    tiles = row_tiles(library, rows)
    return render(request, library, "captioning.html", tiles=tiles, skip=skip, verdict=True)


@router.get("/notices")
def notices(request: Request, library: CurrentLibrary, verdict: bool = False) -> HTMLResponse:
    """Render the notices alone, which the page polls for during a run."""
    return render(request, library, "notices.html", verdict=verdict)


def render(request: Request, library: Library, name: str, status: int = 200, **values: Any) -> HTMLResponse:
    def page_link(page: int) -> str:
        return "?" + request.url.remove_query_params(["open", "t"]).include_query_params(page=page).query

    content = _templates.get_template(name).render(
        site=site_of(request),
        library=library,
        index=library.index,
        url_params=request.query_params,
        page_link=page_link,
        **values,
    )
    return HTMLResponse(content.encode(errors="backslashreplace"), status)


def _results(request: Request, site: Site, library: Library, params: SearchParams, page: int) -> HTMLResponse:
    top = min(page * PAGE_SIZE + 1, MAX_TOP)  # one more than is shown tells whether a page follows
    hits = params.hits(library, site.examples, top)
    paging = Paging(page, PAGE_SIZE, len(hits), whole=len(hits) < top)
    return _listing(
        request,
        library,
        "results.html",
        hit_tiles(library, hits[paging.span]),
        paging=paging,
        params=params,
        examples=row_tiles(library, [library.row(params.like)] if params.like else []),
        rejected=row_tiles(library, map(library.row, params.wrong)),
    )


def _comparison(
    request: Request, site: Site, library: Library, params: SearchParams, page: int
) -> HTMLResponse:
    depth = min(max(page * PAGE_SIZE + 1, _COMPARED_RANKS), MAX_TOP)
    rankings = [params.hits(library, site.examples, depth, adapted) for adapted in (True, False)]
    known = max(map(len, rankings))
    paging = Paging(page, PAGE_SIZE, known, whole=known < depth)
    adapted, unadapted = (hit_tiles(library, hits[paging.span]) for hits in rankings)
    ranks = [{hit.id: rank for rank, hit in enumerate(hits, 1)} for hits in rankings]
    sides = {"adapted": (adapted, ranks[1]), "unadapted": (unadapted, ranks[0])}
    return _listing(
        request, library, "compare.html", adapted + unadapted, sides=sides, depth=depth, paging=paging
    )


def _items(
    request: Request, library: Library, params: SearchParams, rows: np.ndarray, page: int, **values: Any
) -> HTMLResponse:
    rows = _passing(rows, library.searcher.allowed(**params.filters))
    paging = Paging(page, PAGE_SIZE, len(rows))
    tiles = row_tiles(library, rows[paging.span])
    return _listing(request, library, "items.html", tiles, paging=paging, params=params, **values)


def _groups(request: Request, library: Library, page: int) -> HTMLResponse:
    allowed = library.searcher.allowed()
    members = [(group, _passing(group.rows, allowed)) for group in library.groups().values()]
    members = [(group, rows) for group, rows in members if len(rows)]
    paging = Paging(page, PAGE_SIZE // 2, len(members))
    covers = [
        (group, len(rows), row_tiles(library, rows[:_COVER_ITEMS])) for group, rows in members[paging.span]
    ]
    return render(request, library, "groups.html", covers=covers, paging=paging)


def _passing(rows: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    return rows if allowed is None else rows[allowed[rows]]


def _listing(
    request: Request, library: Library, template: str, tiles: list[Tile], **values: Any
) -> HTMLResponse:
    """Render a grid. The item that the URL opens is added as `unlisted` if it is now on another page."""
    opened = request.query_params.get("open", "")
    elsewhere = opened in library and all(tile.id != opened for tile in tiles)
    unlisted = row_tiles(library, [library.row(opened)] if elsewhere else [])
    return render(request, library, template, tiles=tiles, unlisted=unlisted, **values)


def hit_tiles(library: Library, hits: Iterable[Hit]) -> list[Tile]:
    return _tiles(library, ((hit.row, hit) for hit in hits))


def row_tiles(library: Library, rows: Iterable[int]) -> list[Tile]:
    return _tiles(library, ((int(row), None) for row in rows))


def _tiles(library: Library, shown: Iterable[tuple[int, Hit | None]]) -> list[Tile]:
    index, captions, groups = library.index, library.captions(), library.groups()

    def tile(row: int, hit: Hit | None) -> Tile:
        item, time = index.item(row), hit.time if hit else None
        span = hit or item  # a hit spans the windows that repeat it
        typed = captions.matched.typed_for(item.id, item.content)
        absence, caption = _absence(index, item), typed[0].text if typed else ""
        start = (item.start or 0) if time is None else time
        return Tile(
            id=item.id,
            content=item.content,
            name=item.whole.rpartition("/")[2],
            path=_place(index, item),
            copies=[_place(index, index.item(copy)) for copy in index.copies.of(row)],
            companions=[readable(name) for name in item.companions.split("/") if name],
            date=item.local_date.replace("T", " ")[:16],
            kind=kind_of(index, item),
            score=hit.score if hit else None,
            time=start,
            moment="" if time is None and item.start is None else _clock(start),
            span="–".join(_clock(edge) for edge in (span.start, span.end) if edge is not None),
            thumbnail="/api/thumbnail?" + urlencode({"id": item.id} | ({} if time is None else {"t": time})),
            file="/api/file?" + urlencode({"id": item.id}),
            absence=str(absence or ""),
            offline=isinstance(absence, Offline),
            group=groups[int(index.keels[row])].label,
            caption=caption,
            other_captions=[text for text in captions.by_row.get(row, ()) if text != storable(caption)],
        )

    return [tile(*each) for each in shown]


def _absence(index: Index, item: Item) -> Unavailable | None:
    try:
        require_present(index, item)
    except Unavailable as error:
        return error
    return None


def _place(index: Index, item: Item) -> str:
    return readable(str(index.path(item) or item.id))


def _clock(time: float) -> str:
    minutes, seconds = divmod(int(time), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
