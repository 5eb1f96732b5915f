"""A first `acp run` from Flickr8k to COCO against one on COCO alone, and how soon each can be searched.

python benchmarks/first_run.py DATA WORK [--preset siglip2]

WORK must be new. The weights must have been downloaded. docs/benchmarks.md describes DATA.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

ACP = Path(sys.executable).with_name("acp")


def timed_run(work: Path, name: str, settings: dict[str, object]) -> tuple[float, float, str]:
    """The seconds until a search had answered and until the run had ended, and its slowest stages."""
    config, workdir = work / f"{name}.yaml", work / name
    config.write_text(json.dumps(settings | {"workdir": name}, default=str))
    environment = os.environ | {"PREFECT_HOME": str(work / "prefect")}
    began = time.perf_counter()
    with subprocess.Popen([ACP, "run", config, "--json"], stdout=subprocess.PIPE, env=environment) as run:
        while run.poll() is None and not (workdir / "current.json").exists():
            time.sleep(0.1)
        subprocess.run([ACP, "search", config, "a dog"], check=True, capture_output=True)
        answered = time.perf_counter() - began
        stages = json.loads(run.communicate()[0])["stages"]
    slow = ", ".join(f"{each['name']} {each['seconds']:.0f}" for each in stages if each["seconds"] >= 5)
    return answered, time.perf_counter() - began, slow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("work", type=lambda path: Path(path).resolve())
    parser.add_argument("--preset", default="siglip2")
    options = parser.parse_args()
    options.work.mkdir(parents=True)
    alone = {"preset": options.preset, "target": {"media": options.data / "coco/images"}}
    source = {"media": options.data / "flickr8k/images", "captions": options.data / "flickr8k/captions.csv"}
    runs = {"target-alone": alone, "with-source": alone | {"source": source}}
    timings = {name: timed_run(options.work, name, settings) for name, settings in runs.items()}
    print("| Run | First answer (s) | Whole run (s) | Ratio | Stages (s) |\n|---|---|---|---|---|")
    for name, (answered, whole, slow) in timings.items():
        print(
            f"| {name} | {answered:.0f} | {whole:.0f} | {whole / timings['target-alone'][1]:.2f} | {slow} |"
        )


if __name__ == "__main__":
    main()
