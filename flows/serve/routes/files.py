"""The files of indexed items, and their thumbnails."""

import mimetypes
from pathlib import Path
from typing import Annotated

import xxhash
from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import FileResponse

from acp_retrieval.flows.serve.routes.given import Current, Id, TheSite
from acp_retrieval.pipeline.previews.originals import clock_start, indexed_piece

_LATEST_SECONDS = 1e9

router = APIRouter()


@router.get("/api/thumbnail")
def thumbnail(
    site: TheSite,
    collection: Current,
    name: Id,
    t: Annotated[float | None, Query(ge=0, le=_LATEST_SECONDS)] = None,
    large: bool = False,
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """The browser asks before each use of its copy, so it never shows a file that has gone or changed."""
    jpeg = site.thumbnails.get(collection.index, collection.item(name), t, large)
    headers = {"ETag": f'"{xxhash.xxh3_64_hexdigest(jpeg)}"'}
    if if_none_match == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(jpeg, headers=headers, media_type="image/jpeg")


@router.api_route("/api/file", methods=["GET", "HEAD"])
def file(collection: Current, name: Id) -> Response:
    """The item's whole file, with the byte ranges that seeking needs."""
    item = collection.item(name)
    path, filename = indexed_piece(collection.index, item).path, Path(item.whole).name
    kind = mimetypes.guess_type(path)[0] or ""
    if not kind.startswith(("image/", "video/")):  # the system's table takes `.ts` for a text file
        kind = "application/octet-stream"
    return FileResponse(path, media_type=kind, filename=filename, content_disposition_type="inline")


@router.get("/api/clock")
def clock(collection: Current, name: Id) -> dict[str, float]:
    return {"start": clock_start(collection.index, collection.item(name))}
