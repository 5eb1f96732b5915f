"""The catalogue stage: lists, hashes and pairs the files, and says what it found."""

from dataclasses import replace
from functools import partial

from acp_retrieval.pipeline import inputs
from acp_retrieval.pipeline.catalogue.build import build_catalogue
from acp_retrieval.pipeline.catalogue.file_table import FileTable
from acp_retrieval.pipeline.catalogue.findings import brief, examine
from acp_retrieval.pipeline.catalogue.items import Catalogue
from acp_retrieval.pipeline.catalogue.scanner import Scanner
from acp_retrieval.pipeline.engine.stage import Job, Outcome, Stage
from acp_retrieval.pipeline.search.pointer import indexed_items


def _catalogue(job: Job) -> Outcome[Catalogue]:
    """A command that has not listed the source, as `acp index` has not, gets the target alone."""
    plan, listings = job.plan, job.inputs.listings
    scanner = Scanner(FileTable(plan.store, writable=True), job.progress, retry=job.forced)
    found = build_catalogue(plan, listings, scanner, partial(indexed_items, plan))
    whole = inputs.SOURCE_FILES in job.hashes
    for line in brief(examine(plan if whole else replace(plan, evaluation=None), found)):
        job.host.say(line)
    items = len(found.target.items) + (len(found.source.items) if found.source else 0)
    fresh = min(found.hashed, items)
    return Outcome(found, fresh, items - fresh, repeatable=found.repeatable)


CATALOGUE = Stage(
    "catalogue",
    version=1,
    reads=(inputs.SOURCE, inputs.TARGET),
    watches=(inputs.SOURCE_FILES, inputs.SOURCE_CAPTIONS, inputs.TARGET_FILES),
    after=(),
    work=_catalogue,
    inherited=False,
)
