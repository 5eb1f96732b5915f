"""A notice at the top of a report that no longer tells the whole story. The next report replaces it."""

import re
from contextlib import suppress
from html import escape

from acp_retrieval.pipeline.engine.workdir import REPORT, write_record
from acp_retrieval.pipeline.plan import Plan

# The style is inline because the report may be an earlier release's.
_NOTICE = '<p id="outdated" style="padding: 12px 16px; border: 2px solid; font-weight: bold">{}</p>'
_TOP = re.compile(r'<body>(<p id="outdated".*?</p>)?')


def mark_outdated(plan: Plan, why: str, unless_of: str | None = None) -> None:
    """A report that was made from the output whose fingerprint is `unless_of` stays as it is."""
    path = plan.workdir / REPORT
    with suppress(OSError, UnicodeDecodeError):
        page = path.read_text(encoding="utf-8")
        if unless_of is None or unless_of not in page:
            notice = _NOTICE.format(escape(f"This report is out of date: {why} `acp run` writes a new one."))
            write_record(path, _TOP.sub(lambda _: f"<body>{notice}", page, count=1).encode())
