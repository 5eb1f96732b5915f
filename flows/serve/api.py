"""The routes that give JSON, pictures and files."""

import json
import mimetypes
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from acp_retrieval.flows.serve.collection import Collection
from acp_retrieval.pipeline.errors import UserError
from acp_retrieval.pipeline.search.previews import indexed_piece, item_thumbnail
from acp_retrieval.pipeline.search.searcher import Hit

MAX_TOP = 10_000
MAX_UPLOAD_BYTES = 64 << 20

router = APIRouter()


def _current(request: Request) -> Collection:
    return request.app.state.latest.get()


Current = Annotated[Collection, Depends(_current)]
Id = Annotated[str, Query(alias="id")]


@dataclass(frozen=True)
class Wanted:
    """What a URL searches for: a text, items like one in the index, or items like an uploaded picture."""

    q: str = ""
    like: str = ""
    picture: str = ""

    def hits(self, collection: Collection, top: int, adapted: bool = True) -> list[Hit]:
        if sum(map(bool, (self.q, self.like, self.picture))) > 1:
            raise UserError("Search by one of `q`, `like` and `picture` at a time.")
        if self.like:
            return collection.like_item(self.like, top)
        if self.picture:
            return collection.like_upload(self.picture, top)
        return collection.search(self.q, top, adapted)


@router.get("/api/search")
def search(
    collection: Current,
    wanted: Annotated[Wanted, Depends()],
    top: Annotated[int, Query(ge=1, le=MAX_TOP)] = 10,
    adapted: bool = True,
) -> Response:
    hits = [hit.as_json() for hit in wanted.hits(collection, top, adapted)]
    # FastAPI's own encoder refuses a path that is not UTF-8, which `acp search` gives escaped.
    return Response(json.dumps(hits), media_type="application/json")


@router.post("/api/pictures")
async def add_picture(collection: Current, request: Request) -> dict[str, str]:
    """The request's body is the picture itself."""
    _require_small(int(request.headers.get("content-length", 0)))
    # The suffix sends any content to the still-picture decoder, which opens nothing that a file points to.
    with tempfile.NamedTemporaryFile(suffix=".jpg") as file:
        async for chunk in request.stream():
            _require_small(file.tell() + len(chunk))
            file.write(chunk)
        file.flush()
        return {"picture": await run_in_threadpool(collection.add_upload, Path(file.name))}


@router.get("/api/pictures/{token}")
def uploaded_picture(collection: Current, token: str) -> Response:
    return Response(collection.upload(token).thumbnail, media_type="image/jpeg")


@router.get("/api/thumbnail")
def thumbnail(collection: Current, name: Id, large: bool = False, v: str = "") -> Response:
    """With the item's content hash as `v`, the browser keeps the picture for a while."""
    item = collection.item(name)
    headers = {"Cache-Control": "private, max-age=3600"} if v == item.content else {}
    return Response(item_thumbnail(collection.index, item, large), media_type="image/jpeg", headers=headers)


@router.api_route("/api/file", methods=["GET", "HEAD"])
def file(collection: Current, name: Id) -> Response:
    """The item's whole file, with the byte ranges that seeking needs."""
    item = collection.item(name)
    path, filename = indexed_piece(collection.index, item).path, Path(item.whole).name
    kind = mimetypes.guess_type(path)[0] or ""
    if not kind.startswith(("image/", "video/")):  # the system's table takes `.ts` for a text file
        kind = "application/octet-stream"
    return FileResponse(path, media_type=kind, filename=filename, content_disposition_type="inline")


def _require_small(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise HTTPException(
            413, f"A picture may be {MAX_UPLOAD_BYTES >> 20} MB at most. Choose a smaller one."
        )
