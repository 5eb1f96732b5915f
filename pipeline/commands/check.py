"""`acp check`: what a run would find, told before any model loads."""

from dataclasses import asdict, replace

from acp_retrieval.pipeline.catalogue.build import build_catalogue
from acp_retrieval.pipeline.catalogue.file_table import FileTable
from acp_retrieval.pipeline.catalogue.findings import Findings, examine
from acp_retrieval.pipeline.catalogue.scanner import Scanner
from acp_retrieval.pipeline.engine.workdir import require_own_names
from acp_retrieval.pipeline.extraction.estimate import extraction_seconds
from acp_retrieval.pipeline.inputs import scan_inputs
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.pointer import indexed_items


def check(plan: Plan) -> Findings:
    """Raise on any mistake. Writes nothing, and only skims large files."""
    require_own_names(plan)
    scanner = Scanner(FileTable(plan.store, writable=False), skim=True)
    catalogue = build_catalogue(
        plan, scan_inputs(plan).listings, scanner, lambda: indexed_items(plan), whole=True
    )
    findings = examine(plan, catalogue)
    return replace(findings, seconds=round(extraction_seconds(plan, **asdict(findings.usage))))
