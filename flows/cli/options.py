"""The arguments that `acp` commands share, and their way of printing."""

import functools
import json
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from acp_retrieval.flows.cli.terminal import plain
from acp_retrieval.pipeline.config.presets import DEFAULT_CONFIG

if TYPE_CHECKING:
    from acp_retrieval.pipeline.plan import Plan

Command = Callable[..., None]
FilePath = click.Path(path_type=Path, readable=False)

set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a config key, as in train.seed=1.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON on standard output.")
force_option = click.option(
    "--force", multiple=True, metavar="STAGE", help="Redo this stage even if it is cached."
)
all_option = click.Option(
    ["--all", "whole_source"], is_flag=True, help="The whole source, as with whole_source=true."
)


def read_plan(path: str, overrides: tuple[str, ...]) -> Plan:
    from acp_retrieval.pipeline.plan import load_plan

    return load_plan(path, overrides)


def takes_plan(command: Command) -> Command:
    """Adds `[CONFIG]` and `--set`, and passes the command the plan."""

    @click.argument("config", default=DEFAULT_CONFIG)
    @set_option
    @functools.wraps(command)
    def loading(config: str, overrides: tuple[str, ...], whole_source: bool = False, **options: Any) -> None:
        overrides += ("whole_source=true",) * whole_source
        command(read_plan(config, overrides), **options)

    return loading


def split_config(words: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """For commands with more arguments after an optional CONFIG: its path, and the others."""
    first = words[0] if words else ""
    if first.lower().endswith((".yaml", ".yml")) or (len(words) > 1 and os.path.isfile(first)):  # noqa: PTH113
        return first, words[1:]
    return DEFAULT_CONFIG, words


def show(compute: Callable[[], Any], describe: Callable[[Any], str], as_json: bool) -> None:
    """Print a result as JSON or as text. Whatever a library prints on the way goes to standard error."""
    with redirect_stdout(sys.stderr):
        result = compute()
    print(json.dumps(result, indent=2) if as_json else plain(describe(result)))
