"""A whole run, on features that stand for pictures of known things, must gain from adapting."""

import itertools

import h5py
import numpy as np

from tests.projects import Project

WORDS = (
    ("red", "green", "blue", "black", "white", "yellow"),
    ("dog", "cat", "horse", "bird", "car", "boat", "train", "child", "bicycle", "cow"),
    ("beach", "street", "field", "river", "forest", "kitchen", "mountain", "bridge"),
)
CONFIG = """\
preset: compact
workdir: run
features: {seen: features.h5}
source: {captions: source.csv}
evaluation: {captions: target.csv}
"""


def test_adapting_beats_training_on_the_source_alone(tmp_path):
    random = np.random.default_rng(0)
    looks = {word: random.standard_normal(96) for words in WORDS for word in words}
    scenes = random.permutation(list(itertools.product(*WORDS)))
    shifts = {"source": 0, "target": random.standard_normal(96)}
    with h5py.File(tmp_path / "features.h5", "w") as file:
        for (side, shift), own in zip(shifts.items(), np.array_split(scenes, 2), strict=True):
            rows = [
                sum(looks[word] for word in scene) + shift + 2 * random.standard_normal(96) for scene in own
            ]
            ids = [f"{side}{number}" for number in range(len(own))]
            file[f"{side}/seen"], file[f"{side}/ids"] = np.array(rows, np.float32), ids
            lines = [
                "{},a {} {} by the {}".format(name, *scene) for name, scene in zip(ids, own, strict=True)
            ]
            (tmp_path / f"{side}.csv").write_text("\n".join(["id,caption", *lines]))
    (tmp_path / "acp.yaml").write_text(CONFIG)
    metrics = Project(tmp_path).run()["evaluate"].metrics
    assert (metrics["method"], metrics["unadapted"]["method"]) == ("acp-plus", "source-only")
    assert metrics["r1_gain"]["interval"][0] > 0
