"""A run that the page starts. It has a process of its own, so searches go on meanwhile.

Run as a module, this file is that process. It reports by marked lines of JSON among its usual output.
"""

import json
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

from acp_retrieval.flows.cli.terminal import note
from acp_retrieval.flows.errors import explain
from acp_retrieval.flows.supervised_process import supervised
from acp_retrieval.pipeline.engine.host import StageResult
from acp_retrieval.pipeline.plan import Plan, load_plan

_MARK = "\x1e"
_SECONDS_TO_STOP = 5
_UNEXPLAINED = "The run stopped. The terminal that runs `acp serve` shows why."


@dataclass(frozen=True)
class Progress:
    running: bool = False
    stage: str = ""
    fraction: float = 0  # of the whole run, with each stage counted alike
    message: str = ""  # the last thing said in this stage
    error: str | None = None


class Retraining:
    def __init__(self) -> None:
        self.progress = Progress()
        self._starting = threading.Lock()

    def start(self, plan: Plan) -> None:
        """Start a run, unless one is under way."""
        with self._starting:
            if not self.progress.running:
                self.progress = Progress(running=True)
                threading.Thread(target=self._follow, args=(plan,), daemon=True).start()

    def _follow(self, plan: Plan) -> None:
        succeeded, (ours, theirs) = False, os.pipe()
        arguments, quiet = [str(plan.path), *plan.overrides], {"PYTHONWARNINGS": "ignore"}
        try:
            with (
                os.fdopen(ours, errors="replace") as lines,
                os.fdopen(theirs, "w") as log,
                supervised(__name__, arguments, quiet, log, _SECONDS_TO_STOP) as process,
            ):
                log.close()
                for line in lines:
                    if line.startswith(_MARK):
                        self.progress = replace(self.progress, **json.loads(line[1:]))
                    else:
                        note(line.rstrip())
            succeeded = process.returncode == 0
        finally:
            self.progress = Progress(error=None if succeeded else self.progress.error or _UNEXPLAINED)


def _train(plan: Plan) -> None:
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline import workflow

    names = [stage.name for stage in workflow.STAGES]

    def progress(stage: str, done: float, total: float) -> None:
        _report(stage=stage, fraction=(names.index(stage) + done / (total or 1)) / len(names))

    def say(message: str) -> None:
        _report(message=message)
        session.say(message)

    def run_stage(name: str, work: Callable[[], StageResult]) -> StageResult:
        _report(message="")
        progress(name, 0, 1)
        return session.run_stage(name, work)

    with open_session() as session:
        host = replace(session.host(plan), say=say, progress=progress, run_stage=run_stage)
        with workflow.open_run(plan, host) as run:
            workflow.train(run)


def _report(**changes: object) -> None:
    print(_MARK + json.dumps(changes), flush=True)


if __name__ == "__main__":
    try:
        _train(load_plan(sys.argv[1], sys.argv[2:]))
    except Exception as error:
        if (explanation := explain(error)) is None:
            raise
        _report(error=explanation)
        sys.exit(1)
