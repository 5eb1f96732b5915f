"""The web application: its routes, and how a failure is told to a person or a program."""

import traceback
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from acp_retrieval.flows.errors import explain
from acp_retrieval.flows.serve import api, pages
from acp_retrieval.flows.serve.collection import Latest
from acp_retrieval.flows.serve.guard import guarded
from acp_retrieval.pipeline.errors import UserError
from acp_retrieval.pipeline.report.page import THEME
from acp_retrieval.pipeline.search.previews import Unavailable


def create_app(latest: Latest) -> ASGIApp:
    app = FastAPI(openapi_url=None)  # its documentation pages load scripts from the internet
    app.state.latest = latest
    app.include_router(api.router)
    app.include_router(pages.router)
    app.add_api_route("/theme.css", lambda: FileResponse(THEME))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))

    def tell(request: Request, error: Exception) -> Response:
        status, message = _describe(error)
        if request.url.path.startswith("/api/"):
            return JSONResponse({"error": message}, status)
        return pages.render(request, latest.get(), "failed.html", status, message=message)

    for kind in (HTTPException, RequestValidationError, UserError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, tell)
    return guarded(app)


def _describe(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case Unavailable():
            return 404, str(error)
        case RequestValidationError():
            return 400, " ".join(f"`{found['loc'][-1]}`: {found['msg']}." for found in error.errors())
        case ClientDisconnect():
            return 400, "The upload was cut off."
    if message := explain(error):
        return 400, message
    traceback.print_exception(error)
    return 500, "Something went wrong. The terminal that runs `acp serve` shows what."
