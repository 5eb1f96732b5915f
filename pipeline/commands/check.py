"""`acp check`: what a run would find, told before any model loads."""

from dataclasses import asdict, replace

from acp_retrieval.pipeline.catalogue.build import assemble
from acp_retrieval.pipeline.catalogue.files.fingerprints import Fingerprints
from acp_retrieval.pipeline.catalogue.findings import Findings, examine
from acp_retrieval.pipeline.engine.workdir import require_own_names
from acp_retrieval.pipeline.extraction.estimate import extraction_seconds
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.pointer import indexed_items


def check(plan: Plan) -> Findings:
    """Raise on any mistake. Writes nothing, and only skims large files."""
    require_own_names(plan)
    fingerprints = Fingerprints(plan.store, remember=False, skim=True)
    findings = examine(plan, assemble(plan, fingerprints, lambda: indexed_items(plan), whole=True))
    return replace(findings, seconds=round(extraction_seconds(plan, **asdict(findings.usage))))
