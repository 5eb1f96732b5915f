"""`acp search` for a file of queries, or into a file."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path

from acp_retrieval.flows.cli.terminal import note, plain
from acp_retrieval.flows.operations import load
from acp_retrieval.pipeline.errors import UserError
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.queries import read_queries
from acp_retrieval.pipeline.search.results import write_results


def search_batch(plan: Plan, queries: Path | str, top: int, output: Path | None, as_json: bool) -> None:
    """`queries` is a file of them, or a single one."""
    if output and output.resolve() in (plan.path.resolve(), Path(queries).resolve()):
        raise UserError(f"--output {output} would overwrite an input. Name another file.")
    texts = read_queries(queries) if isinstance(queries, Path) else [queries]
    with redirect_stdout(sys.stderr):
        hits = load(plan).search_many(texts, top)
    table = io.StringIO()
    as_json = as_json or bool(output and output.suffix.lower() == ".json")
    write_results(texts, hits, table, "json" if as_json else "csv")
    if output:
        # Excel reads a CSV file as UTF-8 only if it starts with the mark.
        output.write_text(table.getvalue(), "utf-8" if as_json else "utf-8-sig", "backslashreplace")
        note(f"Wrote {output}.")
    elif sys.stdout.isatty():
        sys.stdout.write(plain(table.getvalue()))
    else:
        sys.stdout.write(table.getvalue())
