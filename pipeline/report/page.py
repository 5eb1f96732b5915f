"""report.html: this run's inputs and times, around what the report stage found. Each run rewrites it."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from acp_retrieval.pipeline.catalogue.items import Domain
from acp_retrieval.pipeline.engine.cache import Output
from acp_retrieval.pipeline.engine.host import StageResult
from acp_retrieval.pipeline.engine.workdir import REPORT, write_record
from acp_retrieval.pipeline.evaluation.queries import DIRECTIONS, MEASURES
from acp_retrieval.pipeline.plan import Plan

FINDINGS = "findings.json"
TEMPLATES = Path(__file__).parent / "templates"
THEME = TEMPLATES / "theme.css"


def template_environment(folder: Path) -> Environment:
    """Templates in which every value is escaped, so that captions, file names and queries stay text."""
    environment = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = lambda number, form=",": format(number, form)
    environment.filters["counted"] = lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}"
    return environment


def write_report(
    plan: Plan, source: Domain | None, target: Domain, results: Sequence[StageResult], findings: Output
) -> None:
    domains = {"source": source, "target": target}
    page = (
        template_environment(TEMPLATES)
        .get_template(REPORT)
        .render(
            plan=plan,
            written=datetime.now().astimezone(),
            domains={side: _contents(domain) for side, domain in domains.items() if domain},
            results=results,
            metrics=next((result.metrics for result in results if result.metrics), None),
            directions=DIRECTIONS,
            measures=MEASURES,
            found=findings.json(FINDINGS),
        )
    )
    write_record(plan.workdir / REPORT, page.encode(errors="backslashreplace"))


def _contents(domain: Domain) -> dict[str, Any]:
    videos = [item.whole for item in domain.items if item.video]
    return {
        "root": ", ".join(map(str, domain.collections.values())),
        "size": len(domain.items),
        "images": len(domain.items) - len(videos),
        "videos": len(set(videos)),
        "captions": len(domain.captions),
        "failures": domain.failures,
        "left_out": domain.left_out,
    }
