"""Searches as JSON, and the pictures that are uploaded to search by."""

import json
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from acp_retrieval.flows.serve.routes.given import Asked, Current, TheSite, limited_body
from acp_retrieval.flows.serve.wanted import MAX_TOP

MAX_UPLOAD_BYTES = 64 << 20

router = APIRouter()


@router.get("/api/search")
def search(
    site: TheSite,
    collection: Current,
    wanted: Asked,
    top: Annotated[int, Query(ge=1, le=MAX_TOP)] = 10,
    adapted: bool = True,
) -> Response:
    hits = [hit.as_json() for hit in wanted.hits(collection, site.examples, top, adapted)]
    headers = {"Acp-Notices": json.dumps([*collection.notices, *collection.query_notices(wanted.q)])}
    # FastAPI's own encoder refuses a path that is not UTF-8, which `acp search` gives escaped.
    return Response(json.dumps(hits), headers=headers, media_type="application/json")


@router.post("/api/pictures")
async def add_picture(site: TheSite, request: Request) -> dict[str, str]:
    """The request's body is the picture itself."""
    refusal = f"A picture may be {MAX_UPLOAD_BYTES >> 20} MB at most. Choose a smaller one."
    content = await limited_body(request, MAX_UPLOAD_BYTES, refusal)
    return {"picture": await run_in_threadpool(site.examples.add, content)}


@router.get("/api/pictures/{token}")
def uploaded_picture(site: TheSite, token: str) -> Response:
    return Response(site.examples.thumbnail(token), media_type="image/jpeg")
