"""The commands of `acp`. Each imports what it needs when it runs, to keep `--help` and `status` instant."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from acp_retrieval.flows import operations
from acp_retrieval.flows.cli import summary
from acp_retrieval.flows.cli.options import (
    Command,
    FilePath,
    all_option,
    force_option,
    json_option,
    read_plan,
    set_option,
    show,
    split_config,
    takes_plan,
)
from acp_retrieval.flows.cli.output import Destination
from acp_retrieval.flows.cli.search import search
from acp_retrieval.flows.cli.tag import tag
from acp_retrieval.flows.cli.terminal import note, plain
from acp_retrieval.pipeline.config.presets import DEFAULT_CONFIG, DEFAULT_PRESET, PRESETS

if TYPE_CHECKING:
    from acp_retrieval.pipeline.engine.host import StageResult
    from acp_retrieval.pipeline.plan import Plan


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use, not the alphabet's

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(1)  # or click prints "Aborted!" beside our own message


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="acp-retrieval")
def acp() -> None:
    """Search and tag uncaptioned images and videos, with a model that adapts to them.

    Start with `acp init`, then `acp run`, then `acp search`. CONFIG is acp.yaml unless you name another file.
    """


@acp.command()
@click.argument("config", type=FilePath, default=DEFAULT_CONFIG)
@click.option(
    "--target", type=FilePath, multiple=True, help="Folder of images or videos to search. Repeatable."
)
@click.option("--vocabulary", type=FilePath, multiple=True, help="File of the terms to find and tag.")
@click.option("--source", type=FilePath, multiple=True, help="Captioned folder to learn from. Repeatable.")
@click.option("--captions", type=FilePath, multiple=True, help="Each source's captions, unless beside it.")
@click.option("--evaluation", type=FilePath, multiple=True, help="Target captions, only to measure recall.")
@click.option("--preset", default=DEFAULT_PRESET, help=f"One of {', '.join(PRESETS)}.")
def init(config: Path, preset: str, **folders: tuple[Path, ...]) -> None:
    """Write a config and the Prefect files. Overwrites nothing."""
    from acp_retrieval.flows.cli.starter import write_project

    print(plain(write_project(config, preset, **folders)))


@acp.command()
@takes_plan
@json_option
def check(plan: Plan, as_json: bool) -> None:
    """Say what the folders and captions hold. Loads no model."""
    from acp_retrieval.flows.cli.describe import describe_findings
    from acp_retrieval.pipeline.findings import check

    findings = check(plan)
    show(lambda: asdict(findings), lambda _: describe_findings(findings), as_json)


def _add_staged(operation: Callable[[Plan, Sequence[str]], list[StageResult]], text: str) -> click.Command:
    @acp.command(operation.__name__, help=text)
    @takes_plan
    @force_option
    @json_option
    def staged(plan: Plan, force: tuple[str, ...], as_json: bool) -> None:
        show(
            lambda: summary.summarise_run(plan, operation(plan, force)),
            lambda outcome: summary.describe_run(plan, outcome),
            as_json,
        )

    return staged


_add_staged(operations.run, "Extract, train and index. Run it again to resume.")
_add_staged(operations.extract, "Only extract features: the flow extract-features.").params.append(all_option)
_add_staged(operations.train, "Train and index: the flow train-adapt.")
_add_staged(operations.index, "Index new target files with the trained model.")


acp.add_command(search)
acp.add_command(tag)


@acp.command()
@takes_plan
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="Port on 127.0.0.1.")
def serve(plan: Plan, port: int) -> None:
    """Open a search page over the target."""
    from acp_retrieval.flows.serve import serve

    serve(plan, port)


@acp.command()
@takes_plan
@click.option("--count", "-n", type=click.IntRange(min=1), default=20, help="How many items.")
@click.option("--output", "-o", type=FilePath, help="The CSV to write. A filled one is never overwritten.")
@json_option
def suggest(plan: Plan, count: int, output: Path | None, as_json: bool) -> None:
    """Choose the items whose captions would help most."""
    from acp_retrieval.pipeline.commands.suggest import default_output

    path = output.absolute() if output else default_output(plan)
    show(lambda: operations.suggest(plan, count, path), summary.describe_suggestions, as_json)
    note(summary.advise_on_suggestions(plan, path))


@acp.command()
@takes_plan
@click.option("--output", "-o", type=FilePath, help="Write each query's rank to this .csv or .json file.")
@json_option
def evaluate(plan: Plan, output: Path | None, as_json: bool) -> None:
    """Measure recall, and whether your own captions helped."""
    from acp_retrieval.flows.cli.describe import describe_evaluation
    from acp_retrieval.pipeline.cells import csv_text, json_lines
    from acp_retrieval.pipeline.commands.evaluate import RANK_COLUMNS, RANKS_BEGINNING

    destination = Destination(output, json_option=False)
    destination.require_writable(plan.inputs(), RANKS_BEGINNING)

    def measure() -> dict[str, Any]:
        found = operations.evaluate(plan, ranks=output is not None)
        if ranks := found.pop("ranks", None):
            table = [RANK_COLUMNS, *(each.values() for each in ranks)]
            destination.write(json_lines([ranks]) if destination.as_json else [csv_text(table)])
        return found

    show(measure, describe_evaluation, as_json)


def _table_options(command: Command) -> Command:
    for option in (
        json_option,
        click.option("--output", "-o", type=FilePath, help="Write to this .csv, .md or .json file."),
        click.option("--markdown", "form", flag_value="markdown", help="Print a Markdown table."),
        click.option("--csv", "form", flag_value="csv", help="Print CSV."),
    ):
        command = option(command)
    return command


@acp.command()
@takes_plan
@click.option("--seeds", type=click.IntRange(min=1), default=3, help="Training runs for each row.")
@click.option("--grid", multiple=True, metavar="KEY=A,B", help="Try each value, as in train.hubness=0,0.5.")
@click.option("--rows", multiple=True, metavar="NAME,NAME", help="Only these methods or ablations.")
@_table_options
def compare(plan: Plan, seeds: int, grid: tuple[str, ...], rows: tuple[str, ...], **how: Any) -> None:
    """Compare the recall of methods, ablations or settings."""
    from acp_retrieval.flows.cli.tables import comparison_table, show_table

    names = [name.strip() for listed in rows for name in listed.split(",")]
    show_table(lambda: operations.compare(plan, seeds, grid, names), comparison_table, **how)


@acp.command()
@takes_plan
@_table_options
def runs(plan: Plan, **how: Any) -> None:
    """List the workdir's results, with the settings that differ."""
    from acp_retrieval.flows.cli.tables import runs_table, show_table

    show_table(lambda: operations.runs(plan), runs_table, **how)


@acp.command()
@takes_plan
@json_option
def status(plan: Plan, as_json: bool) -> None:
    """Say which stages are done, stale or failed, and why."""
    from acp_retrieval.flows.cli.describe import describe_status

    show(lambda: operations.status(plan), describe_status, as_json)


@acp.command()
@click.argument("paths", nargs=-1, metavar="[CONFIG] OUT")
@set_option
def export(paths: tuple[str, ...], overrides: tuple[str, ...]) -> None:
    """Write features and embeddings to OUT.h5, or the model to OUT.safetensors."""
    path, rest = (paths[0], paths[1:]) if len(paths) > 1 else split_config(paths)
    if len(rest) != 1:
        raise click.UsageError("Name one file to write, such as features.h5 or model.safetensors.")
    operations.export(read_plan(path, overrides), Path(rest[0]).absolute())
    note(f"Wrote {rest[0]}.")


@acp.command()
@takes_plan
@click.option("--yes", "-y", is_flag=True, help="Delete without asking.")
def clean(plan: Plan, yes: bool) -> None:
    """Show the stored files that no run uses, and free them."""
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline.commands.clean import doubts, free, unused

    for doubt in doubts(plan):
        print(plain(doubt))
    if not (shown := unused(plan)):
        print("Nothing to free.")
        return
    print(plain(summary.describe_unused(shown)), flush=True)
    if yes or (sys.stdin.isatty() and click.confirm("Delete these?", err=True)):
        with open_session() as session:
            freed = free(plan, session.host(plan), shown)
        print(f"Freed {summary.size(sum(entry.size for entry in freed))}.")
    else:
        print(plain(f"Nothing was deleted. To free these: {summary.command('clean', plan, '--yes')}"))


@acp.command()
@click.option("--port", type=click.IntRange(1, 65535), help="By default the one in prefect.toml, or 4200.")
def up(port: int | None) -> None:
    """Start a local Prefect server and worker, until Ctrl-C."""
    from acp_retrieval.flows.prefect.up import up

    up(port)
