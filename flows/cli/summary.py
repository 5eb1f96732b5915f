"""What commands print for a person to read."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from acp_retrieval.flows.cli.terminal import one_line
from acp_retrieval.pipeline.config.presets import DEFAULT_CONFIG

if TYPE_CHECKING:
    from acp_retrieval.pipeline.commands.clean import Unused
    from acp_retrieval.pipeline.engine.host import StageResult
    from acp_retrieval.pipeline.plan import Plan

MAX_LISTED = 20


def short(path: Path) -> str:
    """A path from the current folder, if it lies inside it."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def command_line(name: str, config: Path, *rest: str) -> str:
    """A command for the config at this path, ready to paste into a shell."""
    return shlex.join(["acp", name, *([] if short(config) == DEFAULT_CONFIG else [short(config)]), *rest])


def command(name: str, plan: Plan, *rest: str) -> str:
    overrides = [word for override in plan.overrides for word in ("--set", override)]
    return command_line(name, plan.path, *overrides, *rest)


def summarise_run(plan: Plan, results: Sequence[StageResult]) -> dict[str, Any]:
    report = plan.workdir / "report.html"
    fields = ("name", "cached", "computed", "reused", "seconds")
    failures = dict.fromkeys(failure for result in results for failure in result.failures)
    return {
        "stages": [{field: getattr(result, field) for field in fields} for result in results],
        "failures": [{"id": id_, "reason": reason} for id_, reason in failures],
        "metrics": next((result.metrics for result in results if result.metrics), None),
        "verdict": next((result.verdict for result in results if result.verdict), None),
        "report": str(report) if any(result.name == "report" for result in results) else None,
    }


def describe_run(plan: Plan, summary: dict[str, Any]) -> str:
    sections = []
    if failures := summary["failures"]:
        lines = [one_line(f"  {failure['id']}: {failure['reason']}") for failure in failures[:MAX_LISTED]]
        if len(failures) > MAX_LISTED:
            lines.append(f"  ... `{command('status', plan, '--json')}` lists them all.")
        sections.append("\n".join([f"Left out, because they could not be read ({len(failures):,}):", *lines]))
    if summary["metrics"]:
        from acp_retrieval.flows.cli.describe import describe_metrics

        sections.append(describe_metrics(summary["metrics"]))
    if summary["verdict"]:
        sections.append(summary["verdict"]["summary"])
    if summary["report"]:
        sections.append(f"Report: {short(Path(summary['report']))}")
    if any(stage["name"] == "index" for stage in summary["stages"]):
        term = _commonest_tag(plan)
        query = ["--", term] if term and term.startswith("-") else [term or "a dog on a beach"]
        following = [
            command("search", plan, *query),
            *[command("tag", plan)] * bool(term),
            command("serve", plan),
        ]
    else:
        following = [command("train", plan)]
    sections.append("\n  ".join(["Next:", *following]))
    return "\n" + "\n\n".join(sections)


def _commonest_tag(plan: Plan) -> str | None:
    """The term that most items of the current index are tagged with, which is sure to find something."""
    from acp_retrieval.pipeline.search.pointer import open_index

    teaching = open_index(plan, any_collection=True).teaching
    if not teaching or not teaching.tags:
        return None
    return one_line(teaching.tags.terms[teaching.tags.counts.argmax()])


def describe_suggestions(items: Sequence[dict[str, Any]]) -> str:
    return "\n".join(f"{rank:>3}  {one_line(item['id'])}" for rank, item in enumerate(items, 1))


def advise_on_suggestions(plan: Plan, output: Path) -> str:
    listed = output.resolve() in (path.resolve() for path in plan.teaching.captions)
    step = "" if listed else f" add {os.path.relpath(output, plan.path.parent)} to `target.captions`,"
    return (
        f"Wrote {short(output)}. Fill in its captions,{step} then `{command('run', plan)}`.\n"
        f"Or see the items and type beside them: `{command('serve', plan)}`."
    )


def describe_unused(unused: Sequence[Unused]) -> str:
    lines = [one_line(f"{size(entry.size):>10}  {short(entry.path)}  ({entry.why})") for entry in unused]
    return "\n".join([*lines, f"{size(sum(entry.size for entry in unused)):>10}  in all"])


def size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)
