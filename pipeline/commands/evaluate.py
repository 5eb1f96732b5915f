"""`acp evaluate`: the current index's metrics and its verdict. Nothing is trained."""

import re
from typing import Any

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.inputs import scan_inputs
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.report.page import mark_outdated
from acp_retrieval.pipeline.search.pointer import open_index, require_whole_index
from acp_retrieval.pipeline.stages.evaluate import EVALUATE, METRICS, RANKS
from acp_retrieval.pipeline.stages.index import INDEX
from acp_retrieval.pipeline.stages.teach import TEACH
from acp_retrieval.pipeline.verdict import recorded_verdict
from acp_retrieval.pipeline.workflow import record_result

RANK_COLUMNS = ("query", "id", "rank", "unadapted_rank")
# How the CSV and the JSON begin, by which a file is known to hold earlier ranks.
RANKS_BEGINNING = re.compile(r'"query","id","rank","unadapted_rank"\n|\[\n\{"query": .*, "unadapted_rank": ')


def evaluate(plan: Plan, host: Host, ranks: bool = False) -> dict[str, Any]:
    """With `ranks`, the result also has a record under that key for each evaluation caption."""
    if ranks or not plan.teaches():
        plan.require_evaluation()
    open_index(plan)  # with no index, say so before making a workdir
    run = Run(plan, host, scan_inputs(plan))
    with run.holding_workdir():
        require_whole_index(plan)
        index = open_index(plan)
        if other := index.other_settings(plan):
            raise UserError(
                f"The current index was made with other values of {', '.join(other)}, so its figures do not "
                "answer for these settings. `acp run` with them makes their index, or finds it in the cache."
            )
        for notice in index.notices(plan, run.inputs.hashes):
            run.host.say(notice)
        if index.teaching and not plan.evaluation:
            return {"verdict": recorded_verdict(plan, index, run.record)}
        plan.require_evaluation()
        for stage in (INDEX, TEACH):
            run.provide(stage, index, index.hashes)
        evaluation = run.ensure(EVALUATE)
        metrics = evaluation.json(METRICS)
        why = f"`acp evaluate` has since found other figures, for {len(index):,} items."
        mark_outdated(plan, why, unless_of=evaluation.fingerprint)
        record_result(run, index, metrics)
        found = metrics | {"verdict": recorded_verdict(plan, index, run.record)}
        if ranks:
            rows = zip(*map(evaluation.json(RANKS).get, RANK_COLUMNS), strict=True)
            found["ranks"] = [dict(zip(RANK_COLUMNS, row, strict=True)) for row in rows]
        return found
