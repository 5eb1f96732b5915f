"""The web application: its routes, and how a failure is told to a person or a program."""

import traceback
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from acp_retrieval.flows.errors import explain
from acp_retrieval.flows.serve.guard import guarded
from acp_retrieval.flows.serve.routes import files, pages, search, teaching
from acp_retrieval.flows.serve.routes.rendering import render
from acp_retrieval.flows.serve.site import Site
from acp_retrieval.flows.serve.wanted import MAX_TOP
from acp_retrieval.pipeline.errors import UserError
from acp_retrieval.pipeline.previews.originals import Unavailable
from acp_retrieval.pipeline.report.page import THEME

_ADVICE = {
    "page": "Pages are numbered from 1.",
    "keel": "Keels are numbered from 0.",
    "top": f"Ask for 1 to {MAX_TOP:,} results.",
    "skip": f"Skip 0 to {MAX_TOP:,} items.",
    "t": "Give a time in seconds.",
} | dict.fromkeys(("adapted", "compare", "large", "verdict"), "Give 1 for yes or 0 for no.")


def create_app(site: Site) -> ASGIApp:
    app = FastAPI(openapi_url=None)  # its documentation pages load scripts from the internet
    app.state.site = site
    for routes in (search, files, teaching, pages):
        app.include_router(routes.router)
    app.add_api_route("/theme.css", lambda: FileResponse(THEME))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))

    def tell(request: Request, error: Exception) -> Response:
        status, message = _describe(error)
        if request.url.path.startswith("/api/"):
            return JSONResponse({"error": message.encode(errors="backslashreplace").decode()}, status)
        return render(request, site.collection(), "failed.html", status, message=message)

    for kind in (HTTPException, RequestValidationError, UserError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, tell)
    return guarded(app)


def _describe(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException(status_code=404):
            return 404, "There is nothing at this address."
        case HTTPException():
            return error.status_code, error.detail
        case Unavailable():
            return 404, str(error)
        case RequestValidationError():
            return 400, " ".join(map(_bad_parameter, error.errors()))
        case ClientDisconnect():
            return 400, "The upload was cut off."
    if message := explain(error):
        return 400, message
    traceback.print_exception(error)
    return 500, "Something went wrong. The terminal that runs `acp serve` shows what."


def _bad_parameter(found: dict[str, Any]) -> str:
    name = found["loc"][-1]
    if found["type"] == "missing":
        return f"The address lacks `{name}`."
    return f"The address gives `{name}` as “{str(found['input'])[:40]}”. {_ADVICE.get(name, '')}".strip()
