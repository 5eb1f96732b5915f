"""Stages as Prefect tasks, with their progress, failed files and metrics as artifacts."""

import math
import time
from collections.abc import Callable
from typing import Any
from uuid import UUID

import httpx
from prefect import get_run_logger, task
from prefect.artifacts import create_progress_artifact, create_table_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed, State

from acp_retrieval.errors import DownloadError
from acp_retrieval.flows.cli.terminal import outcome, plain
from acp_retrieval.flows.errors import explain
from acp_retrieval.pipeline.engine.host import StageResult
from acp_retrieval.pipeline.evaluation import DIRECTIONS, MEASURES
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.pointer import open_index

DOWNLOAD_RETRY_SECONDS = (2.0, 8.0)
SECONDS_BETWEEN_UPDATES = 2.0
SECONDS_AFTER_FAILURE = 1800
MAX_TABLE_ROWS = 1000


class Tracker:
    """Records one flow run in Prefect."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._logger = get_run_logger()
        self._bar: UUID | None = None
        self._updated = self._failed_at = -math.inf

    def say(self, message: str) -> None:
        self._logger.info("%s", plain(message))

    def progress(self, stage: str, done: float, total: float) -> None:
        if total and time.monotonic() - self._updated >= SECONDS_BETWEEN_UPDATES:
            self._show(stage, min(100 * done / total, 100))

    def run_stage(
        self, name: str, work: Callable[[], StageResult], say: Callable[[str], None]
    ) -> StageResult:
        attempts: list[StageResult | Exception] = []

        def attempt() -> State:
            try:
                result = work()
            except Exception as error:
                attempts.append(error)
                if (message := explain(error)) is None:
                    raise
                return Failed(message=plain(message))  # raising would put a traceback in the user's log
            attempts.append(result)
            self._publish(result)
            # The files on disk are the cache. Prefect's own would report a hit for a deleted or damaged file.
            return Completed(name="Cached" if result.cached else "Completed", message=outcome(result))

        def worth_retrying(*_: Any) -> bool:
            if again := isinstance(attempts[-1], DownloadError):
                say(f"A download failed. Trying again in {DOWNLOAD_RETRY_SECONDS[len(attempts) - 1]:.0f} s.")
            return again

        self._bar, self._updated = None, time.monotonic()
        as_task = task(
            name=name,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(DOWNLOAD_RETRY_SECONDS),
            retry_delay_seconds=list(DOWNLOAD_RETRY_SECONDS),
            retry_condition_fn=worth_retrying,
        )
        state = as_task(attempt)(return_state=True)
        if not attempts:
            raise RuntimeError(f"Prefect did not start the stage {name}: {state.message}")
        if isinstance(attempts[-1], Exception):
            raise attempts[-1]
        return attempts[-1]

    def _show(self, stage: str, percent: float) -> None:
        if self._bar is None:
            self._bar = self._send(create_progress_artifact, percent, f"{stage}-progress")
        else:
            self._send(update_progress_artifact, self._bar, percent)
        self._updated = time.monotonic()

    def _publish(self, result: StageResult) -> None:
        self.say(f"{result.name}: {outcome(result)}")
        if self._bar or not result.cached:
            self._show(result.name, 100)
        if result.failures:
            listed = result.failures[:MAX_TABLE_ROWS]
            rows = [{"id": plain(item), "reason": plain(reason)} for item, reason in listed]
            title = f"{len(result.failures):,} could not be read"
            self._send(create_table_artifact, rows, f"{result.name}-failed-files", title)
        if result.metrics:
            self._publish_metrics(result.metrics)

    def _publish_metrics(self, metrics: dict[str, Any]) -> None:
        """Publish a table of the metrics with the run's main settings, and another of all the values used."""
        card = open_index(self._plan, any_collection=True).card
        used = self._plan.with_values_used(card.train | {"method": card.method})
        settings = {key: plain(str(value)) for key, value in used.flat_settings().items()}
        main = {key: settings[key] for key in ("preset", "train.method", "train.seed")}
        main["overrides"] = plain(" ".join(self._plan.overrides))
        table = [
            {"direction": label}
            | {name: round(metrics[way][key], 2) for key, name in MEASURES.items()}
            | main
            for way, label in DIRECTIONS.items()
        ]
        title = f"{metrics['queries']:,} queries, gallery of {metrics['gallery']:,}"
        self._send(create_table_artifact, table, "metrics", title)
        rows = [{"setting": key, "value": value} for key, value in settings.items()]
        self._send(create_table_artifact, rows, "settings", "The settings behind the metrics")

    def _send(self, artifact: Callable[..., Any], *arguments: object) -> Any:
        """Create or update an artifact. After a failure none is sent for a while, so the work goes on."""
        if time.monotonic() - self._failed_at > SECONDS_AFTER_FAILURE:
            try:
                return artifact(*arguments)
            except httpx.HTTPError:
                self._failed_at = time.monotonic()
        return None
