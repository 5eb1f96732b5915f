"""How long the `acp` commands take on 10,000 files when there is nothing to extract.

python benchmarks/commands.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from synthetic import run_with_drawn_features, write_collection

from acp_retrieval.flows.prefect.server import api_url, free_port, own_server

BIN = Path(sys.executable).parent
LOAD_TEXT_MODEL = """
from transformers import AutoTokenizer, SiglipTextModel
AutoTokenizer.from_pretrained("google/siglip-base-patch16-224")
SiglipTextModel.from_pretrained("google/siglip-base-patch16-224")
"""


def median_seconds(command: Sequence[str | Path], folder: Path, **environment: str) -> float:
    """The median of five runs, after one that warms the disk cache."""
    seconds = []
    for _ in range(6):
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, env=os.environ | environment, check=True, capture_output=True)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[1:])


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, acp = Path(scratch), BIN / "acp"
        os.environ.update(PREFECT_HOME=str(folder / "prefect"), PREFECT_SERVER_ANALYTICS_ENABLED="false")
        run_with_drawn_features(write_collection(folder, source=5000, target=5000))
        python = "Python, importing pydantic and YAML", [sys.executable, "-c", "import pydantic.main, yaml"]
        prefect = "Python, importing Prefect's flows", [sys.executable, "-c", "from prefect import flow"]
        model = "transformers, loading the text model", [sys.executable, "-c", LOAD_TEXT_MODEL]

        def row(name: str, arguments: list[str], baseline: tuple[str, list[str]], **environment: str) -> None:
            ours = median_seconds([acp, *arguments], folder, **environment)
            theirs = median_seconds(baseline[1], folder, HF_HUB_OFFLINE="1")
            print(f"| {name} | {ours:.2f} | {baseline[0]} | {theirs:.2f} | {ours / theirs:.1f} |", flush=True)

        print("| Command | Seconds | Baseline | Seconds | Ratio |\n|---|---|---|---|---|")
        row("`acp --help`", ["--help"], python)
        row("`acp status`", ["status", "acp.yaml"], python)
        row("`acp search`, cold", ["search", "acp.yaml", "a dog on a beach"], model)
        row("`acp run`, no server", ["run", "acp.yaml"], prefect)
        with own_server(port := free_port(), {}):
            row("`acp run`, server running", ["run", "acp.yaml"], prefect, PREFECT_API_URL=api_url(port))


if __name__ == "__main__":
    main()
