"""The text-keels and visual-keels stages."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from acp_retrieval.models.keels import Keels, fit_keels
from acp_retrieval.pipeline.catalogue.sample import Sample
from acp_retrieval.pipeline.engine.cache import Output, stage_key
from acp_retrieval.pipeline.engine.run import Run, Step

VERSION = 1
KEELS = "keels.safetensors"


def text_keels_step(run: Run, sample: Sample, seed: int) -> Step:
    encoder, captions = run.config.keel_encoder(), sorted(sample.captions)
    return _step(
        "text-keels",
        run.vectors.text_fingerprint(encoder, captions),
        len(captions),
        lambda: run.vectors.texts(encoder, captions),
        run.config.train.text_keels,
        seed,
    )


def visual_keels_step(run: Run, sample: Sample, seed: int) -> Step:
    vectors, items = run.vectors, sample.target
    names = vectors.names(items)
    return _step(
        "visual-keels",
        vectors.fingerprint(names, "target", items),
        len(items),
        lambda: vectors.joined(vectors.widths(names, "target", items), "target", items),
        run.config.train.visual_keels,
        seed,
    )


def read_keels(output: Output) -> Keels:
    return Keels(**load_file(output.verified(KEELS)))


def _step(
    name: str, fingerprint: str, rows: int, read: Callable[[], np.ndarray], count: int | None, seed: int
) -> Step:
    def build(folder: Path) -> None:
        keels = fit_keels(read(), count, seed, f"train.{name.replace('-', '_')}")
        (folder / KEELS).write_bytes(save(vars(keels)))

    return Step(name, stage_key(VERSION, fingerprint, count, seed), rows, build)
