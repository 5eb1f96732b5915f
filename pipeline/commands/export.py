"""`acp export`: a run's features and embeddings in one HDF5 file that plain h5py reads."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.files import atomic_path
from acp_retrieval.pipeline.catalogue.items import Domain, Item
from acp_retrieval.pipeline.config.schema import Config
from acp_retrieval.pipeline.engine.dependencies import changed, setting_facts
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.extraction.vectors import BLOCK_ITEMS, Side, seen_by, text_keys
from acp_retrieval.pipeline.search.index import POINTER, Index, open_index
from acp_retrieval.pipeline.workflow import extract, open_run

FORMAT_VERSION = 1
_MARK = "acp_retrieval_export"


def export(config: Config, out: Path, host: Host) -> None:
    """Write `out`, after extracting whatever is missing. docs/storage.md lists its datasets."""
    _require_safe_place(config, out)
    with open_run(config, host) as run:
        catalogue = extract(run)
        index = open_index(config) if (config.workdir / POINTER).exists() else None
        if index and (changed(index.facts, setting_facts(config)) or index.items != catalogue.target.items):
            host.say("The embeddings are left out, because the index is out of date. `acp run` updates it.")
            index = None
        # Through a Python file, a full disk is an ordinary OSError.
        with atomic_path(out) as partial, partial.open("wb+") as raw, h5py.File(raw, "w") as file:
            file.attrs[_MARK] = file.attrs["format_version"] = FORMAT_VERSION
            _write_features(file, run, "target", catalogue.target.items)
            if catalogue.source:
                _write_features(file, run, "source", catalogue.source.items)
                _write_captions(file["source"], run, catalogue.source)
            if index:
                _write_embeddings(file, run, index, catalogue.source)


def _require_safe_place(config: Config, out: Path) -> None:
    if out.resolve().is_relative_to(config.store.resolve()) and config.store != config.workdir:
        raise UserError(f"{out} is inside the store. Write the export somewhere else.")
    if not out.exists():
        return
    if out.is_file() and h5py.is_hdf5(out):
        with h5py.File(out, locking=False) as file:
            if _MARK in file.attrs:
                return
    if not out.is_file() or out.stat().st_size:
        raise UserError(f"{out} exists and is not an earlier export. Give another name, or remove it first.")


def _write_features(file: h5py.File, run: Run, side: Side, items: list[Item]) -> None:
    group, vectors = file.create_group(side), run.vectors
    _write_strings(group, "ids", [item.id for item in items])
    for name in vectors.names(items):
        dataset = _write_rows(group, name, items, lambda block, name=name: vectors.rows(name, side, block))
        if expert := vectors.experts.get(name):
            dataset.attrs.update({key: str(value) for key, value in expert.spec().items()})
            if expert.video_only:
                group[f"{name}_present"] = seen_by(expert, items)


def _write_captions(group: h5py.Group, run: Run, source: Domain) -> None:
    texts = [caption.text for caption in source.captions]
    _write_strings(group, "captions", texts)
    _write_strings(group, "caption_ids", [source.items[caption.item].id for caption in source.captions])
    for encoder in dict.fromkeys((run.config.query_encoder(), run.config.keel_encoder())):
        _write_rows(
            group, f"caption_features/{encoder.name}", text_keys(texts), run.vectors.table(encoder).read
        )


def _write_embeddings(file: h5py.File, run: Run, index: Index, source: Domain | None) -> None:
    model = index.adapted.model
    file["target/embeddings"] = index.adapted.embeddings
    file["target/bias"] = index.adapted.bias
    if source is None:
        return
    widths, encoder = dict(index.card.encoder_experts), run.config.query_encoder()

    def embed_items(block: Sequence[Item]) -> np.ndarray:
        return model.embed_items(run.vectors.joined(widths, "source", block))

    def embed_texts(block: Sequence[str]) -> np.ndarray:
        return model.embed_texts(run.vectors.texts(encoder, block))

    _write_rows(file, "source/embeddings", source.items, embed_items)
    _write_rows(file, "source/caption_embeddings", [caption.text for caption in source.captions], embed_texts)


def _write_rows(
    group: h5py.Group, name: str, values: Sequence[Any] | np.ndarray, rows_of: Callable[..., np.ndarray]
) -> h5py.Dataset:
    for start in range(0, len(values), BLOCK_ITEMS):
        rows = rows_of(values[start : start + BLOCK_ITEMS])
        dataset = group.require_dataset(name, (len(values), rows.shape[1]), np.float32)
        dataset[start : start + len(rows)] = rows
    return dataset


def _write_strings(group: h5py.Group, name: str, strings: list[str]) -> None:
    group.create_dataset(name, data=strings, dtype=h5py.string_dtype())
