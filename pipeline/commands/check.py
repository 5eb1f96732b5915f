"""`acp check`: what a run would find, told before any model loads."""

from acp_retrieval.pipeline.catalogue.build import assemble
from acp_retrieval.pipeline.catalogue.files.fingerprints import Fingerprints
from acp_retrieval.pipeline.catalogue.findings import Findings, examine
from acp_retrieval.pipeline.engine.workdir import require_own_names
from acp_retrieval.pipeline.plan import Plan


def check(plan: Plan) -> Findings:
    """Raise on any mistake. Writes nothing, and only skims large files."""
    require_own_names(plan)
    return examine(plan, assemble(plan, Fingerprints(plan.store, remember=False, skim=True)))
