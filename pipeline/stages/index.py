"""The index stage: embeds every target item, a block at a time."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from acp_retrieval.models.keels import keel_cosines
from acp_retrieval.models.retriever import load_retriever
from acp_retrieval.pipeline.engine.cache import Output, write_json
from acp_retrieval.pipeline.engine.job import Job
from acp_retrieval.pipeline.engine.stage import Outcome, Stage
from acp_retrieval.pipeline.extraction.vectors import BLOCK_ITEMS
from acp_retrieval.pipeline.search.card import Card, parse_card
from acp_retrieval.pipeline.search.index import (
    CARD,
    ITEMS,
    MODEL,
    MODEL_FILES,
    UNADAPTED,
    Index,
    item_columns,
    ranking_files,
)
from acp_retrieval.pipeline.stages.features import TARGET_FEATURES, Features
from acp_retrieval.pipeline.stages.keels import read_keels
from acp_retrieval.pipeline.stages.train import TRAIN


def _index(job: Job, model: Output, target: Features) -> Outcome[Index]:
    plan, items = job.plan, target.domain.items
    card, columns = parse_card(model.json(CARD), plan.store), item_columns(items)

    def build(folder: Path) -> None:
        for file in MODEL_FILES:
            shutil.copyfile(model.verified(file), folder / file)
        write_json(folder / ITEMS, columns)
        _write_arrays(folder, len(items), _embedded_blocks(job, model, card, target))

    features = target.vectors.fingerprint(dict(card.keel_experts), items)
    outcome = job.cached(len(items), build, features, columns)
    local = plan.backbones.local_weights()
    return outcome.giving(Index(outcome.product, target.domain.collections, local, job.facts, plan.store))


def _embedded_blocks(
    job: Job, model: Output, card: Card, target: Features
) -> Iterator[dict[str, np.ndarray]]:
    retrievers = {file: load_retriever(model.verified(file)) for file in (MODEL, UNADAPTED)}
    keels, items = read_keels(model), target.domain.items
    for start in range(0, len(items), BLOCK_ITEMS):
        job.progress(start, len(items))
        block = items[start : start + BLOCK_ITEMS]
        visual = target.vectors.joined(dict(card.encoder_experts), block)
        arrays: dict[str, np.ndarray] = {}
        for file, retriever in retrievers.items():
            embeddings = retriever.embed_items(visual)
            arrays.update(
                zip(ranking_files(file), (embeddings, retriever.item_bias(embeddings)), strict=True)
            )
        if card.keel_experts != card.encoder_experts:
            visual = target.vectors.joined(dict(card.keel_experts), block)
        cosines = keel_cosines(keels, visual)
        yield arrays | {"keel.npy": cosines.argmax(axis=1), "keel-cosine.npy": cosines.max(axis=1)}
    job.progress(len(items), len(items))


def _write_arrays(folder: Path, rows: int, blocks: Iterator[dict[str, np.ndarray]]) -> None:
    """Append blocks to .npy files. Writing through a memory map would crash on a full disk."""
    with ExitStack() as stack:
        files = {}
        for block in blocks:
            for name, array in block.items():
                if name not in files:
                    files[name] = stack.enter_context((folder / name).open("wb"))
                    header = {"descr": array.dtype.str, "fortran_order": False}
                    np.lib.format.write_array_header_1_0(
                        files[name], header | {"shape": (rows, *array.shape[1:])}
                    )
                files[name].write(array.tobytes())


INDEX = Stage("index", version=2, reads=(), after=(TRAIN, TARGET_FEATURES), work=_index)
