"""What the routes depend on: the state of the running server, its newest index and a request's values."""

import gc
import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Query, Request

from acp_retrieval.errors import UserError
from acp_retrieval.flows.serve.library import Library, stamps
from acp_retrieval.flows.serve.retraining import Retraining
from acp_retrieval.flows.serve.search_params import SearchParams
from acp_retrieval.pipeline.engine.workdir import POINTER, WORKDIR_LOCK, is_locked
from acp_retrieval.pipeline.plan import Plan, load_plan
from acp_retrieval.pipeline.previews import Examples, Thumbnails

PREVIEWS = "previews"


class Site:
    """What the server holds while it runs: the newest index, the kept pictures and any retraining."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._opening = threading.Lock()
        self._seen = stamps(plan.workdir / POINTER)
        self._library = Library(plan)
        self.retraining = Retraining()
        folder = plan.workdir
        if not os.access(folder, os.W_OK):
            self._scratch = tempfile.TemporaryDirectory()  # deleted at exit
            folder = Path(self._scratch.name)
        self.thumbnails = Thumbnails(folder / PREVIEWS / "thumbnails")
        self.examples = Examples(folder / PREVIEWS / "examples")

    def library(self) -> Library:
        """Return the workdir's newest index, or the one before while the newest cannot be opened."""
        with self._opening:
            if (pointer := stamps(self._plan.workdir / POINTER)) != self._seen:
                self._seen = pointer
                try:
                    self._library = Library(self._edited_plan())
                    gc.collect()  # an index's caches form cycles, and can hold gigabytes
                except UserError as error:
                    kept = self._library
                    kept.notices = [
                        *kept.searcher.notices,
                        f"These results are from the earlier index. {error}",
                    ]
            return self._library

    def is_changing(self) -> bool:
        return self.retraining.progress.running or is_locked(self._plan.workdir / WORKDIR_LOCK)

    def _edited_plan(self) -> Plan:
        """Load the config again, so that an index made after an edit of it does not look out of date."""
        with suppress(UserError):
            edited = load_plan(self._plan.path, self._plan.overrides)
            if edited.workdir == self._plan.workdir:
                self._plan = edited
        return self._plan


def site_of(request: Request) -> Site:
    return request.app.state.site


def _library(request: Request) -> Library:
    return site_of(request).library()


CurrentSite = Annotated[Site, Depends(site_of)]
CurrentLibrary = Annotated[Library, Depends(_library)]
Params = Annotated[SearchParams, Depends()]
Id = Annotated[str, Query(alias="id")]
