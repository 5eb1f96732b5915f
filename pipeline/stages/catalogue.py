"""The catalogue stage: lists, hashes and pairs the files, and says what it found."""

from dataclasses import replace
from functools import partial

from acp_retrieval.pipeline import inputs
from acp_retrieval.pipeline.catalogue.build import build_catalogue
from acp_retrieval.pipeline.catalogue.findings import brief, examine
from acp_retrieval.pipeline.catalogue.items import Catalogue
from acp_retrieval.pipeline.engine.job import Job
from acp_retrieval.pipeline.engine.stage import Outcome, Stage
from acp_retrieval.pipeline.search.pointer import indexed_items

SOURCE_INPUTS = (inputs.SOURCE, inputs.SOURCE_FILES, inputs.SOURCE_CAPTIONS)
TARGET_INPUTS = (inputs.TARGET, inputs.TARGET_FILES)


def _survey(job: Job) -> Outcome[Catalogue]:
    """A command that has not looked at the source, as `acp index` has not, gets the target alone."""
    plan, whole = job.plan, bool(job.hashes[inputs.SOURCE_FILES])
    found = build_catalogue(plan, True, job.progress, job.forced, partial(indexed_items, plan), whole)
    findings = examine(plan if whole else replace(plan, evaluation=None), found)
    for line in brief(findings):
        job.host.say(line)
    items = len(found.target.items) + (len(found.source.items) if found.source else 0)
    fresh = min(found.hashed, items)
    return Outcome(
        found,
        fresh,
        items - fresh,
        unused_facts=() if whole else SOURCE_INPUTS,
        settled=not found.unsettled,
        lasting_notes=brief(replace(findings, downloads=[])),
    )


CATALOGUE = Stage(
    "catalogue",
    version=1,
    reads=(inputs.SOURCE, inputs.TARGET),
    watches=(inputs.SOURCE_FILES, inputs.SOURCE_CAPTIONS, inputs.TARGET_FILES),
    after=(),
    work=_survey,
)
