"""From a template and a list of things to one page of HTML."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse

from acp_retrieval.flows.serve.collection import Collection
from acp_retrieval.flows.serve.routes.given import site_of
from acp_retrieval.flows.serve.routes.search import MAX_UPLOAD_BYTES
from acp_retrieval.pipeline.catalogue.captions.text import MAX_CAPTION_CHARACTERS
from acp_retrieval.pipeline.previews.originals import Unavailable
from acp_retrieval.pipeline.report.page import template_environment

_templates = template_environment(Path(__file__).parent.parent / "templates")
_templates.globals |= {"max_upload": MAX_UPLOAD_BYTES, "max_caption": MAX_CAPTION_CHARACTERS}


@dataclass(frozen=True)
class Paging:
    """One page of a list, of which `known` things are known. Only if it is `whole` are those all."""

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


def render(
    request: Request, collection: Collection, name: str, status: int = 200, **values: Any
) -> HTMLResponse:
    def page_link(page: int) -> str:
        return "?" + request.url.remove_query_params(["open", "t"]).include_query_params(page=page).query

    content = _templates.get_template(name).render(
        site=site_of(request),
        collection=collection,
        index=collection.index,
        asked=request.query_params,
        page_link=page_link,
        **values,
    )
    return HTMLResponse(content.encode(errors="backslashreplace"), status)
