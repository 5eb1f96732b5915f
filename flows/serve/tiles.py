"""What the page shows of one item. The viewer's script gets each tile as JSON."""

from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlencode

from acp_retrieval.flows.serve.library import Library
from acp_retrieval.pipeline.catalogue.items import Item, readable
from acp_retrieval.pipeline.previews import Kind, Offline, Unavailable, kind_of, present_file
from acp_retrieval.pipeline.search.index import Index
from acp_retrieval.pipeline.search.searcher import Hit


@dataclass(frozen=True)
class Tile:
    id: str
    name: str
    path: str
    copies: list[str]
    companions: list[str]  # a Live Photo's clip, or a RAW file
    date: str
    kind: Kind
    score: float | None
    time: float  # where a video starts to play, in seconds
    moment: str  # that, as a clock shows it
    span: str  # of a part of a video
    thumbnail: str
    file: str
    absence: str  # why the file cannot be opened
    offline: bool
    group: str
    caption: str  # the one that the page edits
    other_captions: list[str]


def hit_tiles(library: Library, hits: Iterable[Hit]) -> list[Tile]:
    return _tiles(library, ((hit.row, hit.score, hit.time) for hit in hits))


def row_tiles(library: Library, rows: Iterable[int]) -> list[Tile]:
    return _tiles(library, ((int(row), None, None) for row in rows))


def _tiles(library: Library, shown: Iterable[tuple[int, float | None, float | None]]) -> list[Tile]:
    index, captions, groups = library.index, library.captions(), library.groups()

    def tile(row: int, score: float | None, time: float | None) -> Tile:
        item = index.item(row)
        absence, caption = _absence(index, item), captions.typed.get(item.id, [""])[0]
        start = (item.start or 0) if time is None else time
        return Tile(
            id=item.id,
            name=item.whole.rpartition("/")[2],
            path=_place(index, item),
            copies=[_place(index, index.item(copy)) for copy in index.copies.of(row)],
            companions=[readable(name) for name in item.companions.split("/") if name],
            date=item.local_date.replace("T", " ")[:16],
            kind=kind_of(index, item),
            score=score,
            time=start,
            moment="" if time is None and item.start is None else _clock(start),
            span="–".join(_clock(edge) for edge in (item.start, item.end) if edge is not None),
            thumbnail="/api/thumbnail?" + urlencode({"id": item.id} | ({} if time is None else {"t": time})),
            file="/api/file?" + urlencode({"id": item.id}),
            absence=str(absence or ""),
            offline=isinstance(absence, Offline),
            group=groups[int(index.keels[row])].label,
            caption=caption,
            other_captions=[text for text in captions.by_row.get(row, ()) if text != caption],
        )

    return [tile(*each) for each in shown]


def _absence(index: Index, item: Item) -> Unavailable | None:
    try:
        present_file(index, item)
    except Unavailable as error:
        return error
    return None


def _place(index: Index, item: Item) -> str:
    return readable(str(index.path(item) or item.id))


def _clock(time: float) -> str:
    minutes, seconds = divmod(int(time), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
