"""The routes that change what searches find: saving a caption, and retraining."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ValidationError

from acp_retrieval.flows.serve.retraining import Progress
from acp_retrieval.flows.serve.routes.given import Current, TheSite, limited_body
from acp_retrieval.pipeline.errors import UserError
from acp_retrieval.pipeline.teaching.caption_file import save_caption

_MAX_BODY_BYTES = 1 << 20

router = APIRouter()


class _Edit(BaseModel):
    id: str
    text: str
    replaces: str = ""


def _require_json(content_type: Annotated[str, Header()] = "") -> None:
    """A browser sends this type to another site only with that site's consent, which is never given."""
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send this request with `Content-Type: application/json`.")


@router.post("/api/captions", dependencies=[Depends(_require_json)])
async def caption(collection: Current, request: Request) -> dict[str, list[str]]:
    """Answers once the caption is on disk, with all that were typed for its item."""
    try:
        edit = _Edit.model_validate_json(await limited_body(request, _MAX_BODY_BYTES, "That is too long."))
    except ValidationError:
        raise UserError('Send a caption as {"id": "dog.jpg", "text": "a dog on a beach"}.') from None
    name = collection.item(edit.id).id
    return {
        "captions": await run_in_threadpool(save_caption, collection.plan, name, edit.text, edit.replaces)
    }


@router.post("/api/retraining", dependencies=[Depends(_require_json)], status_code=202)
def retrain(site: TheSite, collection: Current) -> Progress:
    site.retraining.start(collection.plan)
    return site.retraining.progress


@router.get("/api/retraining")
def retraining(site: TheSite) -> Progress:
    return site.retraining.progress
