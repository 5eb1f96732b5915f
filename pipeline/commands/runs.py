"""`acp runs`: a workdir's results, with the settings that differ between them."""

from typing import Any

from acp_retrieval.pipeline.engine.record import read_record
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.pointer import has_whole_index, open_index


def runs(plan: Plan) -> list[dict[str, Any]]:
    """Oldest first. A setting that is None was left to its default."""
    results = read_record(plan).results
    keys = dict.fromkeys(key for result in results for key in result.settings)
    differing = [
        key for key in keys if any(each.settings.get(key) != results[0].settings.get(key) for each in results)
    ]
    current = open_index(plan, any_collection=True).fingerprint if has_whole_index(plan) else None
    return [
        {
            "run": number,
            "made": result.made,
            "current": result.index == current,
            "settings": {key: result.settings.get(key) for key in differing},
            "items": result.items,
            "captions": result.captions,
            "metrics": result.metrics,
        }
        for number, result in enumerate(results, start=1)
    ]
