"""The one verdict on an index, which the terminal, the search page and the report all give.

It comes from the evaluation captions if there are any, and otherwise from cross-validating the user's own.
Its `outcome` is `better`, `worse`, `unclear`, `too few`, `unknown` or `not adapted`.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from acp_retrieval.errors import UserError
from acp_retrieval.models.teaching.validation import Comparison
from acp_retrieval.pipeline.collections.stamps import Stamp, stamp
from acp_retrieval.pipeline.engine.record import Record, read_sound_record
from acp_retrieval.pipeline.engine.workdir import RECORD
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.index import Index

FEWEST_TO_MEASURE = 10
# Below this most kinds of item have one caption, and an adapter without it knows nothing of its kind.
# A normal interval also needs about this many samples.
FEWEST_TO_TELL = 30

Verdict = dict[str, Any]

_EFFECTS = {
    "better": "made search better",
    "worse": "made search worse",
    "unclear": "made no clear difference",
}
_PARTS = {"better": "is a gain", "worse": "is a loss", "unclear": "is within the noise"}
_BASELINES = {
    "zero-shot": "the pretrained model as it comes",
    "source-only": "a model trained on the source alone",
}
_NO_CAPTIONS = (
    "Whether adapting helped is not known, because none of your items has a caption to test it with. To find "
    f"out, caption {FEWEST_TO_TELL} or more that `acp suggest` lists, or give `evaluation.captions`."
)
_NOT_EVALUATED = (
    "Whether adapting helped is not known yet, because this index has not been tested on the evaluation "
    "captions. `acp evaluate` does that."
)


def current_verdict(plan: Plan, index: Index) -> Verdict | None:
    """Return the verdict on `index`, or None while it is partial. Nothing is measured, so it is quick."""
    record = Record()
    with suppress(OSError, UserError):
        record = _record_at(plan.workdir, stamp((plan.workdir / RECORD).stat()))
    return None if index.partial else recorded_verdict(plan, index, record)


@lru_cache(1)
def _record_at(workdir: Path, version: Stamp) -> Record:
    return read_sound_record(workdir)


def recorded_verdict(plan: Plan, index: Index, record: Record) -> Verdict:
    """Return the verdict of the index's last evaluation, or else of its cross-validation."""
    if record.evaluated and record.evaluated.index == index.fingerprint:
        return record.evaluated.verdict
    if index.adapted is index.unadapted:
        return _not_adapted(index)
    if plan.evaluation:
        return _counts(index) | {"outcome": "unknown", "summary": _NOT_EVALUATED}
    return index.teaching.verdict if index.teaching else verdict(0, 0, len(index), None)


def verdict(captions: int, items: int, gallery: int, found: Comparison | None) -> Verdict:
    """Judge the user's `captions` of `items` by cross-validation, against the same model untaught.

    `found` is None where there are too few items to measure.
    """
    judged: Verdict = {"captions": captions, "items": items, "gallery": gallery}
    if not items:
        return judged | {"outcome": "unknown", "summary": _NO_CAPTIONS}
    if found:
        judged |= {"measure": "typical rank", "unadapted": found.unadapted, "adapted": found.adapted}
        judged |= {"gain": found.unadapted - found.adapted, "interval": list(found.interval)}
    if not found or items < FEWEST_TO_TELL:
        return judged | _too_few(items, "captioned item")
    outcome = _outcome(found.interval)
    summary = (
        f"Teaching {_EFFECTS[outcome]}. Cross-validated, a caption's own item typically ranks "
        f"{found.adapted:,.1f} of {gallery:,}, against {found.unadapted:,.1f} with the same model untaught"
        f"{_difference(judged, 'places')}."
    )
    return judged | {"outcome": outcome, "summary": summary}


def evaluation_verdict(index: Index, metrics: dict[str, Any]) -> Verdict:
    """Judge an index by the evaluate stage's `metrics`: against the unadapted model, and the untaught one."""
    if not (gains := metrics["gains"]):
        return _not_adapted(index)
    by_precision, overall = metrics["measure"] == "map", gains["unadapted"]
    adapted, unadapted = (
        each["text_to_visual"][metrics["measure"]] for each in (metrics, metrics["unadapted"])
    )
    judged: Verdict = _counts(index) | {"measure": "mAP" if by_precision else "R@1", **overall}
    judged |= {"adapted": adapted, "unadapted": unadapted}
    if metrics["captioned"] < FEWEST_TO_TELL:
        return judged | _too_few(metrics["captioned"], "test item")
    outcome = _outcome(overall["interval"])
    figure = (
        f"Mean average precision is {adapted:.1f}, against {unadapted:.1f}"
        if by_precision
        else f"The right item comes first for {adapted:.1f}% of {metrics['queries']:,} test queries, "
        f"against {unadapted:.1f}%"
    )
    summary = (
        f"Adapting {_EFFECTS[outcome]}. {figure} with {_BASELINES[index.card.baseline]}"
        f"{_difference(overall, 'points')}."
    )
    if "untaught" in gains:
        untaught = metrics["untaught"]["text_to_visual"][metrics["measure"]]
        own = gains["untaught"] | {"outcome": _outcome(gains["untaught"]["interval"]), "untaught": untaught}
        judged["teaching"] = own
        summary += (
            f" The part due to your {_taught_with(index)} {_PARTS[own['outcome']]}: the same model untaught "
            f"gets {untaught:.1f}{'' if by_precision else '%'}{_difference(own, 'points')}."
        )
    return judged | {"outcome": outcome, "summary": summary}


def _not_adapted(index: Index) -> Verdict:
    summary = f"This is {index.card.baseline} search: nothing was adapted to your collection."
    return _counts(index) | {"outcome": "not adapted", "summary": summary}


def _too_few(items: int, noun: str) -> Verdict:
    summary = (
        f"With {items:,} {noun}{'s' * (items != 1)} there are too few to tell whether search improved. "
        f"That takes at least {FEWEST_TO_TELL}, and often 100."
    )
    return {"outcome": "too few", "summary": summary}


def _counts(index: Index) -> Verdict:
    taught = index.teaching.verdict if index.teaching else {}
    return {"captions": taught.get("captions", 0), "items": taught.get("items", 0), "gallery": len(index)}


def _taught_with(index: Index) -> str:
    given = {
        "captions": _counts(index)["captions"],
        "vocabulary": index.vocabulary,
    }
    return " and ".join(name for name, there in given.items() if there) or "model's teaching"


def _outcome(interval: Sequence[float] | None) -> str:
    low, high = interval or (0, 0)
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


def _difference(found: Verdict, unit: str) -> str:
    """Return a gain and its interval in brackets, or nothing if no result changed."""
    low, high = found["interval"] or (0, 0)
    if low == high == 0:
        return ""
    return f" ({found['gain']:+,.1f} {unit}, 95% interval {low:+,.1f} to {high:+,.1f})"
