"""The report's first sentences: whether adapting helped."""

from typing import Any

from acp_retrieval.pipeline.search.index import Index

_BASELINES = {
    "zero-shot": "the pretrained model as it comes",
    "source-only": "a model trained on the source alone",
}


def did_it_help(index: Index, metrics: dict[str, Any] | None) -> list[str]:
    """From the evaluation captions where there are any, and from the target's own."""
    taught = [index.teaching.verdict["summary"]] if index.teaching else []
    if index.card.method == index.card.baseline and not taught:
        found = f" It puts the right item first for {_share(metrics)}." if metrics else ""
        return [f"This is {index.card.method} search: nothing was adapted to your collection.{found}"]
    if metrics:
        return [_from_evaluation(metrics), *taught]
    return taught or [
        "Whether adapting helped is not known, because none of your items has a caption to test it with. "
        "Caption the items suggested below, and the next report will begin to tell."
    ]


def _from_evaluation(metrics: dict[str, Any]) -> str:
    low, high = metrics["r1_gain"]["interval"] or (0, 0)
    verdict = "helped" if low > 0 else "hurt" if high < 0 else "made no clear difference"
    unadapted = metrics["unadapted"]
    bounds = f" The 95% interval of the difference is {low:+.1f} to {high:+.1f} points." if low < high else ""
    return (
        f"Adapting {verdict}: search puts the right item first for {_share(metrics)}, against "
        f"{unadapted['text_to_visual']['r1']:.1f}% unadapted, with {_BASELINES[unadapted['method']]}.{bounds}"
    )


def _share(metrics: dict[str, Any]) -> str:
    return f"{metrics['text_to_visual']['r1']:.1f}% of {metrics['queries']:,} test queries"
