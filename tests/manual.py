"""The manual's own examples, so that tests run what users read."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python_examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
