"""What routes are given of a request."""

from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request

from acp_retrieval.flows.serve.library import Library
from acp_retrieval.flows.serve.search_params import SearchParams
from acp_retrieval.flows.serve.site import Site


def site_of(request: Request) -> Site:
    return request.app.state.site


def _library(request: Request) -> Library:
    return site_of(request).library()


CurrentSite = Annotated[Site, Depends(site_of)]
CurrentLibrary = Annotated[Library, Depends(_library)]
Params = Annotated[SearchParams, Depends()]
Id = Annotated[str, Query(alias="id")]


async def limited_body(request: Request, max_bytes: int, refusal: str) -> bytes:
    """A body past the limit is refused before the rest of it is read."""
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise HTTPException(413, refusal)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise HTTPException(413, refusal)
    return bytes(body)
