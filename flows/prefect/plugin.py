"""Adds `prefect run FLOW` and `prefect deployment run FLOW`, and keeps a folder's commands to its project.

Prefect's command line has no extension point, but this hook runs before it. It leaves other commands alone,
and they work without it. It uses one private name, `_app`, which is why Prefect's version is bounded.
"""

import atexit
import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from prefect.plugins import HookContext, register_hook

from acp_retrieval.errors import UserError
from acp_retrieval.flows.prefect.names import EXTRACT_FLOW, INDEX_FLOW, TRAIN_FLOW
from acp_retrieval.pipeline.config.presets import DEFAULT_CONFIG

_COMMANDS = {EXTRACT_FLOW: "extract", TRAIN_FLOW: "train", INDEX_FLOW: "index"}
_OPTIONS_TAKING_NAMES = ("--tag", "--flow-run-name")


@register_hook
def setup_environment(*, ctx: HookContext) -> None:
    # Under `python -m prefect`, sys.argv[0] is still "-m" while the package is imported.
    is_module = sys.orig_argv[-len(sys.argv) :][0] == "prefect"
    if Path(sys.argv[0]).name == "prefect" or is_module:
        _add_run_command()
        try:
            _complete_deployment_name(ctx.api_url)
            _deploy_as_this_project()
        except UserError as error:
            sys.exit(f"error: {error}")


def _complete_deployment_name(api_url: str | None) -> None:
    words = sys.argv
    start = next((at for at in range(len(words)) if words[at : at + 2] == ["deployment", "run"]), len(words))
    for at in range(start + 2, len(words)):
        flow, _, name = words[at].partition("/")
        if flow in _COMMANDS and words[at - 1] not in _OPTIONS_TAKING_NAMES:
            from acp_retrieval.flows.prefect.deployments import name_to_run
            from acp_retrieval.flows.prefect.server import configured_client, is_local, is_up

            if start == 1 and api_url and is_local(api_url) and not is_up(api_url):
                raise UserError(
                    f"No Prefect server answers at {api_url}. Start one with `acp up` in another "
                    f"terminal, or run the flow in place with `prefect run {flow}`."
                )
            if not Path(DEFAULT_CONFIG).exists() and not any("config" in word for word in words[1:]):
                print(
                    f"There is no {DEFAULT_CONFIG} in this folder. Run `acp init` to write one, "
                    "or name a config with `-p config=PATH`.",
                    file=sys.stderr,
                )
            name = name or "default"
            with configured_client() as client:
                name = name_to_run(client, flow, name, Path.cwd()) if client else name
            words[at] = f"{flow}/{name}"
            return


def _deploy_as_this_project() -> None:
    """Have `prefect deploy --all` deploy what `acp up` would."""
    if [word for word in sys.argv[1:] if word != "--no-prompt"] == ["deploy", "--all"]:
        from acp_retrieval.flows.prefect.deployments import project_file
        from acp_retrieval.flows.prefect.server import configured_client

        atexit.register((until_exit := ExitStack()).close)
        with configured_client() as client:
            if client:
                project = until_exit.enter_context(project_file(client, Path.cwd()))
                sys.argv.append(f"--prefect-file={project.path}")


def _add_run_command() -> None:
    from cyclopts import Parameter
    from prefect.cli._app import _app

    @_app.command(name="run")
    def run(
        flow: str, /, *, param: Annotated[list[str] | None, Parameter(alias="-p", negative=())] = None
    ) -> None:
        """Run one of acp-retrieval's flows in place, with no worker.

        Parameters
        ----------
        flow
            extract-features, train-adapt or index-new-files.
        param
            config=PATH, overrides=KEY=VALUE or force=STAGE. May be given several times.
        """
        from acp_retrieval.flows.cli.main import main

        main(_acp_arguments(flow, param or []))


def _acp_arguments(flow: str, parameters: list[str]) -> list[str]:
    name = flow.removesuffix("/default")
    if name not in _COMMANDS:
        sys.exit(f"error: There is no flow {flow!r}. Choose from {', '.join(_COMMANDS)}.")
    options, config = [], DEFAULT_CONFIG
    for parameter in parameters:
        key, _, text = parameter.partition("=")
        values = _values(text)
        if key == "config" and len(values) == 1:
            (config,) = values
        elif key in ("overrides", "force") and text:
            options += [f"--{'set' if key == 'overrides' else key}={value}" for value in values]
        else:
            sys.exit(f"error: -p {parameter!r}: write config=PATH, overrides=KEY=VALUE or force=STAGE.")
    return [_COMMANDS[name], *options, "--", config]


def _values(text: str) -> list[str]:
    """A parameter's values, read as Prefect does: as JSON if possible, and otherwise as text."""
    try:
        value = json.loads(text)
    except ValueError:
        value = text
    return [str(part) for part in value] if isinstance(value, list) else [str(value)] if text else []
