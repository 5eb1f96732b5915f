"""The text-keels and visual-keels stages."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from acp_retrieval.models.keels import Keels, fit_keels
from acp_retrieval.pipeline import inputs
from acp_retrieval.pipeline.engine.cache import Output
from acp_retrieval.pipeline.engine.stage import Job, Outcome, Stage
from acp_retrieval.pipeline.search.index import KEELS
from acp_retrieval.pipeline.stages.features import (
    CAPTION_FEATURES,
    TARGET_FEATURES,
    DomainFeatures,
    SourceCaptions,
)


def read_keels(output: Output) -> Keels:
    return Keels(**load_file(output.verified(KEELS)))


def _text_keels(job: Job, captions: SourceCaptions) -> Outcome[Output]:
    texts = sorted(captions.texts)
    return _cluster(job, "text_keels", len(texts), lambda: captions.for_keels.read(texts))


def _visual_keels(job: Job, target: DomainFeatures) -> Outcome[Output]:
    vectors, items = target.vectors, target.sample
    return _cluster(job, "visual_keels", len(items), lambda: vectors.joined(vectors.widths(items), items))


def _cluster(job: Job, key: str, rows: int, read: Callable[[], np.ndarray]) -> Outcome[Output]:
    def build(folder: Path) -> None:
        keels = fit_keels(read(), getattr(job.plan.train, key), job.plan.train.seed, f"train.{key}")
        (folder / KEELS).write_bytes(save(vars(keels)))

    return job.cached(rows, build)


TEXT_KEELS = Stage(
    "text-keels",
    version=1,
    reads=(inputs.TRAIN["text_keels"], inputs.TRAIN["seed"]),
    after=(CAPTION_FEATURES,),
    work=_text_keels,
    applies=lambda plan: plan.source,
)
VISUAL_KEELS = Stage(
    "visual-keels",
    version=1,
    reads=(inputs.TRAIN["visual_keels"], inputs.TRAIN["seed"]),
    after=(TARGET_FEATURES,),
    work=_visual_keels,
    applies=lambda plan: not plan.model,
)
