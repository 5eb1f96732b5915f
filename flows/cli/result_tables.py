"""The rows of `acp compare` and `acp runs`. For a spreadsheet, each number gets a column of its own."""

from typing import Any

from acp_retrieval.flows.cli.tables import Cell, Table
from acp_retrieval.pipeline.evaluation import DIRECTIONS, MEASURES

_SIDES = dict(zip(DIRECTIONS, ("T→V", "V→T"), strict=True))
_ALL = {(way, key): f"{side} {name}" for way, side in _SIDES.items() for key, name in MEASURES.items()}
_MAIN = [("text_to_visual", key) for key in ("r1", "r5", "r10", "map")] + [("visual_to_text", "r1")]


def comparison_table(found: dict[str, Any], spreadsheet: bool) -> Table:
    describe = _numbers if spreadsheet else _figures
    return Table.of(
        [{"method": row["name"], **row["settings"], **describe(row)} for row in found["rows"]],
        f"{found['queries']:,} queries, gallery of {found['gallery']:,}. T is text and V is visual. "
        f"± is the standard deviation over {found['seeds']} seeds.\n"
        "The intervals are 95%, over queries, for T→V R@1 and for its gain over the first row.",
    )


def runs_table(runs: list[dict[str, Any]], spreadsheet: bool) -> Table:
    rows = []
    for run in runs:
        row = {"run": run["run"], "made": run["made"][:16].replace("T", " "), "current": "*" * run["current"]}
        row |= {key: _setting(value) for key, value in run["settings"].items()}
        row |= {"items": run["items"], "captions": run["captions"]}
        metrics = run["metrics"] or {}
        for way, key in _ALL if spreadsheet else _MAIN[:-1]:
            row[_ALL[way, key]] = metrics[way][key] if metrics else ""
        rows.append(row | {"unadapted R@1": metrics["unadapted"]["text_to_visual"]["r1"] if metrics else ""})
    if not rows:
        return Table.of(rows, "This workdir has no results yet. `acp run` makes one.")
    return Table.of(rows, "* marks the index that searches use. Only the settings that differ are shown.")


def _figures(row: dict[str, Any]) -> dict[str, Cell]:
    gain = row["r1_gain"]
    return {
        **{_ALL[way, key]: "{mean:.1f} ± {std:.1f}".format(**row[way][key]) for way, key in _MAIN},
        "R@1 interval": "{:.1f} to {:.1f}".format(*row["r1_interval"]) if row["r1_interval"] else "",
        "gain": "{:+.1f} ({:+.1f} to {:+.1f})".format(gain["mean"], *gain["interval"])
        if gain and gain["interval"]
        else "",
    }


def _numbers(row: dict[str, Any]) -> dict[str, Cell]:
    cells: dict[str, Cell] = {}
    for (way, key), title in _ALL.items():
        cells |= {title: row[way][key]["mean"], f"{title} std": row[way][key]["std"]}
    gain = row["r1_gain"] or {"mean": "", "interval": None}
    cells |= dict(zip(("R@1 low", "R@1 high"), row["r1_interval"] or ("", ""), strict=True))
    bounds = zip(("gain low", "gain high"), gain["interval"] or ("", ""), strict=True)
    return cells | {"gain": gain["mean"]} | dict(bounds)


def _setting(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_setting, value))}]"
    return "default" if value is None else str(value)
