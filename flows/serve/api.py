"""The routes that give JSON or files: searches, uploads, originals, thumbnails, teaching and retraining."""

import json
import mimetypes
from pathlib import Path
from typing import Annotated

import xxhash
from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field, ValidationError

from acp_retrieval.errors import UserError
from acp_retrieval.flows.serve.dependencies import CurrentLibrary, CurrentSite, Id, Params
from acp_retrieval.flows.serve.retraining import Progress
from acp_retrieval.flows.serve.search_params import MAX_TOP
from acp_retrieval.flows.serve.tiles import row_tiles
from acp_retrieval.pipeline.captions.typed import one_line
from acp_retrieval.pipeline.previews import clock_start, indexed_piece
from acp_retrieval.pipeline.teaching import save_caption
from acp_retrieval.pipeline.vocabulary import edit_vocabulary

MAX_UPLOAD_BYTES = 64 << 20
_MAX_BODY_BYTES = 1 << 20
_MAX_ID_CHARACTERS = 20_000
_LATEST_SECONDS = 1e9

router = APIRouter()


class _Caption(BaseModel):
    id: str = Field(max_length=_MAX_ID_CHARACTERS)
    text: str
    # The hash of the file that the page showed, since a new index may have given the id to another.
    content: str = Field("", pattern="^[0-9a-f]{32}$")


class _CaptionEdit(_Caption):
    replaces: str = ""


class _VocabularyEdit(BaseModel):
    terms: list[str]
    replaces: list[str] = []


def _require_json(content_type: Annotated[str, Header()] = "") -> None:
    """Refuse other content types: a browser posts JSON across sites only if the server allows it."""
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send this request with `Content-Type: application/json`.")


@router.get("/api/search")
def search(
    site: CurrentSite,
    library: CurrentLibrary,
    params: Params,
    top: Annotated[int, Query(ge=1, le=MAX_TOP)] = 10,
    adapted: bool = True,
) -> Response:
    hits = [hit.as_json() for hit in params.hits(library, site.examples, top, adapted)]
    headers = {"Acp-Notices": json.dumps([*library.notices, *library.query_notices(params.q)])}
    # FastAPI's own encoder refuses a path that is not UTF-8, which `acp search` gives escaped.
    return Response(json.dumps(hits), headers=headers, media_type="application/json")


@router.post("/api/pictures")
async def add_picture(site: CurrentSite, request: Request) -> dict[str, str]:
    """Keep a picture to search by. The request's body is the picture itself."""
    refusal = f"A picture may be {MAX_UPLOAD_BYTES >> 20} MB at most. Choose a smaller one."
    content = await _limited_body(request, MAX_UPLOAD_BYTES, refusal)
    return {"picture": await run_in_threadpool(site.examples.add, content)}


@router.get("/api/pictures/{token}")
def uploaded_picture(site: CurrentSite, token: str) -> Response:
    return Response(site.examples.thumbnail(token), media_type="image/jpeg")


@router.get("/api/thumbnail")
def thumbnail(
    site: CurrentSite,
    library: CurrentLibrary,
    name: Id,
    t: Annotated[float | None, Query(ge=0, le=_LATEST_SECONDS)] = None,
    large: bool = False,
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """The browser revalidates a thumbnail at each use, so it never shows a file that has gone or changed."""
    jpeg = site.thumbnails.get(library.index, library.item(name), t, large)
    headers = {"ETag": f'"{xxhash.xxh3_64_hexdigest(jpeg)}"'}
    if if_none_match == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(jpeg, headers=headers, media_type="image/jpeg")


@router.api_route("/api/file", methods=["GET", "HEAD"])
def file(library: CurrentLibrary, name: Id) -> Response:
    """Serve the item's whole file, with the byte ranges that seeking needs."""
    item = library.item(name)
    path, filename = indexed_piece(library.index, item).file.path, Path(item.whole).name
    kind = mimetypes.guess_type(path)[0] or ""
    if not kind.startswith(("image/", "video/")):  # the system's table takes `.ts` for a text file
        kind = "application/octet-stream"
    return FileResponse(path, media_type=kind, filename=filename, content_disposition_type="inline")


@router.get("/api/clock")
def clock(library: CurrentLibrary, name: Id) -> dict[str, float]:
    return {"start": clock_start(library.index, library.item(name))}


@router.get("/api/tile")
def tile(library: CurrentLibrary, name: Id) -> Response:
    """Describe an item as a page would now, so that a script can show its new tag without a reload."""
    (found,) = row_tiles(library, [library.row(name)])
    return Response(json.dumps(vars(found)), media_type="application/json")


@router.post("/api/captions", dependencies=[Depends(_require_json)])
async def caption(library: CurrentLibrary, request: Request) -> dict[str, list[str]]:
    """Save a caption. The answer comes once it is on disk, and lists all that were typed for its item."""
    advice = 'Send a caption as {"id": "dog.jpg", "text": "a dog on a beach"}.'
    edit = await _json_body(request, _CaptionEdit, advice)
    content = edit.content or library.item(edit.id).content

    def save() -> list[str]:
        return save_caption(library.plan, library.index.items, edit.id, content, edit.text, edit.replaces)

    return {"captions": await run_in_threadpool(save)}


@router.post("/api/tags", dependencies=[Depends(_require_json)])
async def correct_tag(library: CurrentLibrary, request: Request) -> dict[str, list[str]]:
    """Caption an item with a term, in place of any terms that were typed for it. Its sentences are kept."""
    edit = await _json_body(request, _Caption, 'Send a tag as {"id": "dog.jpg", "text": "beagle"}.')
    content, term = edit.content or library.item(edit.id).content, one_line(edit.text)

    def save() -> list[str]:
        vocabulary, items = library.vocabulary(), library.index.items
        if term:
            vocabulary.require_tag(term)
        typed = library.captions().matched.typed_for(edit.id, content)
        for earlier in [entry.text for entry in typed if vocabulary.is_tag(entry.text)] or [""]:
            captions = save_caption(library.plan, items, edit.id, content, term, earlier)
        return captions

    return {"captions": await run_in_threadpool(save)}


@router.post("/api/vocabulary", dependencies=[Depends(_require_json)])
async def vocabulary(library: CurrentLibrary, request: Request) -> dict[str, list[str]]:
    """Save terms. The answer comes once they are on disk, and lists all that were typed on the page."""
    edit = await _json_body(request, _VocabularyEdit, 'Send a vocabulary as {"terms": ["beagle", "pug"]}.')
    return {"terms": await run_in_threadpool(edit_vocabulary, library.plan, edit.terms, edit.replaces)}


@router.post("/api/retraining", dependencies=[Depends(_require_json)], status_code=202)
def retrain(site: CurrentSite, library: CurrentLibrary) -> Progress:
    site.retraining.start(library.plan)
    return site.retraining.progress


@router.get("/api/retraining")
def retraining(site: CurrentSite) -> Progress:
    return site.retraining.progress


async def _json_body[Body: BaseModel](request: Request, form: type[Body], advice: str) -> Body:
    """Read a request's JSON. `advice` is the message for a body that does not have this form."""
    try:
        return form.model_validate_json(await _limited_body(request, _MAX_BODY_BYTES, "That is too long."))
    except ValidationError:
        raise UserError(advice) from None


async def _limited_body(request: Request, max_bytes: int, refusal: str) -> bytes:
    """Read a request's body, and refuse it as soon as it passes the limit."""
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise HTTPException(413, refusal)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise HTTPException(413, refusal)
    return bytes(body)
