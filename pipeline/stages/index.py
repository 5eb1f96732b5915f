"""The index stage: embeds every target item, a block at a time."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from acp_retrieval.models.keels import keel_cosines
from acp_retrieval.models.retriever import load_retriever
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.engine.cache import Output, stage_key, write_json
from acp_retrieval.pipeline.engine.run import Run, Step
from acp_retrieval.pipeline.extraction.vectors import BLOCK_ITEMS
from acp_retrieval.pipeline.search.index import (
    CARD,
    HISTORY,
    ITEMS,
    MODEL,
    TRAINED_ON,
    UNADAPTED,
    Card,
    item_columns,
    ranking_files,
)
from acp_retrieval.pipeline.stages.keels import KEELS, read_keels

VERSION = 1
# An index holds its own copy of these, so it outlives the train stage's output and can stand in for it.
_MODEL_FILES = (CARD, HISTORY, MODEL, UNADAPTED, KEELS, TRAINED_ON)


def index_step(run: Run, model: Output, items: list[Item]) -> Step:
    card = Card(**model.json(CARD))
    columns = item_columns(items)
    features = run.vectors.fingerprint(dict(card.keel_experts), "target", items)

    def build(folder: Path) -> None:
        for file in _MODEL_FILES:
            shutil.copyfile(model.verified(file), folder / file)
        write_json(folder / ITEMS, columns)
        _write_arrays(folder, len(items), _embedded_blocks(run, model, card, items))

    key = stage_key(VERSION, [model.checksums[file] for file in _MODEL_FILES], features, columns)
    return Step("index", key, len(items), build)


def _embedded_blocks(
    run: Run, model: Output, card: Card, items: list[Item]
) -> Iterator[dict[str, np.ndarray]]:
    retrievers = {file: load_retriever(model.verified(file)) for file in (MODEL, UNADAPTED)}
    keels = read_keels(model)
    for start in range(0, len(items), BLOCK_ITEMS):
        run.host.progress("index", start, len(items))
        block = items[start : start + BLOCK_ITEMS]
        visual = run.vectors.joined(dict(card.encoder_experts), "target", block)
        arrays: dict[str, np.ndarray] = {}
        for file, retriever in retrievers.items():
            embeddings = retriever.embed_items(visual)
            arrays.update(
                zip(ranking_files(file), (embeddings, retriever.item_bias(embeddings)), strict=True)
            )
        if card.keel_experts != card.encoder_experts:
            visual = run.vectors.joined(dict(card.keel_experts), "target", block)
        cosines = keel_cosines(keels, visual)
        yield arrays | {"keel.npy": cosines.argmax(axis=1), "keel-cosine.npy": cosines.max(axis=1)}
    run.host.progress("index", len(items), len(items))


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
