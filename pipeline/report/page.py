"""report.html: this run's inputs and times, around what the report stage found. Each run rewrites it."""

import shlex
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from acp_retrieval.pipeline.catalogue.items import Domain
from acp_retrieval.pipeline.config.presets import DEFAULT_CONFIG
from acp_retrieval.pipeline.engine.cache import Output
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.engine.workdir import REPORT, write_record
from acp_retrieval.pipeline.evaluation.queries import DIRECTIONS, MEASURES
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.report.verdict import did_it_help
from acp_retrieval.pipeline.search.index import Index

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
    run: Run, index: Index, domains: dict[str, Domain], evaluation: Output | None, findings: Output
) -> None:
    metrics = next((result.metrics for result in run.results if result.metrics), None)
    found = findings.json(FINDINGS)
    for suggestion in found["suggested"]:
        item = index.item(suggestion["row"])
        suggestion |= {"id": item.id, "path": index.path(item)}
    page = (
        template_environment(TEMPLATES)
        .get_template(REPORT)
        .render(
            plan=run.plan,
            card=index.card,
            made_from=[index.fingerprint, *([evaluation.fingerprint] if evaluation else [])],
            written=datetime.now().astimezone(),
            verdicts=did_it_help(index, metrics),
            warnings=[note for note in run.notes if note.startswith("Warning")],
            notes=[note for note in run.notes if not note.startswith("Warning")],
            domains={side: _contents(domain) for side, domain in domains.items()},
            results=run.results,
            metrics=metrics,
            directions=DIRECTIONS,
            measures=MEASURES,
            found=found,
            command=partial(_command, run.plan),
        )
    )
    write_record(run.plan.workdir / REPORT, page.encode(errors="backslashreplace"))


def _command(plan: Plan, name: str, *options: str) -> str:
    """As typed in the config's folder."""
    overrides = [word for override in plan.overrides for word in ("--set", override)]
    config = [] if plan.path.name == DEFAULT_CONFIG else [plan.path.name]
    return shlex.join(["acp", name, *config, *overrides, *options])


def _contents(domain: Domain) -> dict[str, Any]:
    videos = [item.whole for item in domain.items if item.video]
    return {
        "root": ", ".join(map(str, domain.collections.values())),
        "size": len(domain.items),
        "images": len(domain.items) - len(videos),
        "videos": len(set(videos)),
        "captions": len(domain.captions) + len(domain.unpaired),
        "failures": domain.failures,
        "left_out": domain.left_out,
    }
