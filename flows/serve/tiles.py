"""What the page shows of one item."""

from dataclasses import dataclass
from urllib.parse import urlencode

from acp_retrieval.pipeline.search.index import Index
from acp_retrieval.pipeline.search.previews import Kind, kind_of


@dataclass(frozen=True)
class Tile:
    id: str
    name: str
    kind: Kind
    times: str  # of a part of a video
    keel: int
    thumbnail: str
    file: str  # a part of a video opens at its start
    score: float | None


def tile(index: Index, row: int, score: float | None = None) -> Tile:
    item = index.item(row)
    return Tile(
        id=item.id,
        name=item.whole.rpartition("/")[2],
        kind=kind_of(index, item),
        times="–".join(_clock(time) for time in (item.start, item.end) if time is not None),
        keel=int(index.keels[row]),
        thumbnail="/api/thumbnail?" + urlencode({"id": item.id, "v": item.content}),
        file="/api/file?" + urlencode({"id": item.id}) + (f"#t={item.start:.3f}" if item.start else ""),
        score=score,
    )


def _clock(time: float) -> str:
    minutes, seconds = divmod(round(time), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
