"""`acp export`: a run's features and embeddings in one plain HDF5 file, or its model as safetensors."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from safetensors.numpy import load

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import atomic_path
from acp_retrieval.models.retriever import named_values
from acp_retrieval.models.scoring import runs
from acp_retrieval.pipeline import portable
from acp_retrieval.pipeline.catalogue.items import Domain, Item
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.workdir import STAGES
from acp_retrieval.pipeline.extraction.vectors import BLOCK_ITEMS, seen_by
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.index import ADAPTER, HISTORY, KEELS, PROTOTYPES, TAGGER, TRAINED_ON, Index
from acp_retrieval.pipeline.search.pointer import has_whole_index, open_index, require_whole_index
from acp_retrieval.pipeline.stages.features import (
    CAPTION_FEATURES,
    SOURCE_FEATURES,
    TARGET_FEATURES,
    DomainFeatures,
    SourceCaptions,
)
from acp_retrieval.pipeline.workflow import open_run

FORMAT_VERSION = 1
_MARK = "acp_retrieval_export"
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", "")


def export(plan: Plan, out: Path, host: Host) -> None:
    """Write `out` in the form that its suffix asks for. docs/export.md describes both."""
    _require_safe_place(plan, out)
    if out.suffix.lower() == portable.SUFFIX:
        _export_model(plan, out)
    elif out.suffix.lower() in _HDF5_SUFFIXES:
        _export_features(plan, out, host)
    else:
        raise UserError(f"End {out.name} in .h5 for the features, or in {portable.SUFFIX} for the model.")


def _export_model(plan: Plan, out: Path) -> None:
    index = open_index(plan, any_collection=True)
    require_whole_index(plan)
    if other := index.other_settings(plan):
        raise UserError(
            f"The current model was made with other values of {', '.join(other)}. `acp run` with these "
            "settings trains theirs, or finds it in the cache."
        )
    model, teaching = index.model, index.teaching
    files = [model.verified(name) for name in model.checksums if name.endswith(portable.SUFFIX)]
    seen, captions = set(model.json(TRAINED_ON)), 0
    if teaching:
        files += map(teaching.output.verified, teaching.output.checksums.keys() & {ADAPTER, TAGGER})
        seen.update(index.item(row).content for row in teaching.rows)
        captions = teaching.verdict["captions"] or (plan.model.captions if plan.model else 0)
    portable.write_model(
        out,
        files,
        {HISTORY: model.json(HISTORY), TRAINED_ON: sorted(seen)},
        config=plan.with_values_used(index.card.train).model_settings(),
        card=asdict(index.card),
        vocabulary=index.vocabulary,
        terms=teaching.tags.terms if teaching and teaching.tags else [],
        captions=captions,
    )


def _export_features(plan: Plan, out: Path, host: Host) -> None:
    """Extracts whatever is missing first."""
    with open_run(plan, host) as run:
        target = run.ensure(TARGET_FEATURES)
        everything = replace(run.plan, whole_source=True)
        whole = run.variant(everything, run.inputs.with_settings(everything))
        source = (whole.ensure(SOURCE_FEATURES), whole.ensure(CAPTION_FEATURES)) if plan.source else None
        index = open_index(plan, any_collection=True) if has_whole_index(plan) else None
        if index and (index.other_settings(run.plan) or not _holds(index, target.domain.items)):
            host.say("The embeddings are left out, because the index is out of date. `acp run` updates it.")
            index = None
        # Through a Python file, a full disk is an ordinary OSError.
        with atomic_path(out) as partial, partial.open("wb+") as raw, h5py.File(raw, "w") as file:
            file.attrs[_MARK] = file.attrs["format_version"] = FORMAT_VERSION
            _write_features(file, target)
            if index:
                _write_gallery(file, index)
                _write_model(file, index)
            if source:
                _write_features(file, source[0])
                _write_captions(file["source"], plan, source[0].domain, source[1])
            if source and index:
                _write_source_embeddings(file, index, *source)


def _holds(index: Index, items: list[Item]) -> bool:
    """Whether the index has exactly these items. Their dates and companions do not affect an embedding."""
    return all(index.column(name) == [getattr(item, name) for item in items] for name in ("id", "content"))


def _require_safe_place(plan: Plan, out: Path) -> None:
    if out.resolve().is_relative_to(plan.store.resolve()) and plan.store != plan.workdir:
        raise UserError(f"{out} is inside the store. Write the export somewhere else.")
    if out.resolve().is_relative_to((plan.workdir / STAGES).resolve()):
        raise UserError(f"{out} is among the stages' outputs. Write the export somewhere else.")
    if plan.model and out.resolve() == plan.model.path.resolve():
        raise UserError(f"{out} is this config's own `model`. Give another name.")
    if not out.exists() or (out.is_file() and portable.is_model(out)):
        return
    if out.is_file() and h5py.is_hdf5(out):
        with h5py.File(out, locking=False) as file:
            if _MARK in file.attrs:
                return
    if not out.is_file() or out.stat().st_size:
        raise UserError(f"{out} exists and is not an earlier export. Give another name, or remove it first.")


def _write_features(file: h5py.File, features: DomainFeatures) -> None:
    vectors, items = features.vectors, features.domain.items
    group = file.create_group(vectors.side)
    _write_strings(group, "ids", [item.id for item in items])
    for name in vectors.names(items):
        dataset = _write_rows(group, name, items, lambda block, name=name: vectors.rows(name, block))
        if expert := vectors.experts.get(name):
            dataset.attrs.update({key: str(value) for key, value in expert.spec().items()})
            if expert.video_only:
                group[f"{name}_present"] = seen_by(expert, items)


def _write_gallery(file: h5py.File, index: Index) -> None:
    """The rows that a search scores: one for each item, and one for each of its frames."""
    ranking = index.adapted
    offsets, width = ranking.offsets, ranking.model.width
    for group, count in (("target", len(index)), ("frames", offsets[-1])):
        file.create_dataset(f"{group}/embeddings", (count, width), np.float32)
        file.create_dataset(f"{group}/bias", (count,), np.float32)
    for rows in runs(1 + np.diff(offsets), BLOCK_ITEMS):
        taken, items = ranking.take(rows), slice(rows[0], rows[-1] + 1)
        frames = slice(offsets[items.start], offsets[items.stop])
        file["target/embeddings"][items], file["target/bias"][items] = taken.rows, taken.bias
        file["frames/embeddings"][frames], file["frames/bias"][frames] = taken.frames, taken.frame_bias
    framed = np.flatnonzero(np.diff(offsets)).tolist()
    file["frames/times"] = np.concatenate([np.zeros(0), *map(ranking.frame_times, framed)])
    file["frames/offsets"], file["target/keel"] = offsets, index.keels


def _write_model(file: h5py.File, index: Index) -> None:
    """The keels, the prototypes, and the parts of the model that a query passes through."""
    model, visual_keels = index.adapted.model, load(index.output.read(KEELS))
    learnt = load(index.output.read(PROTOTYPES)) if PROTOTYPES in index.output.checksums else {}
    arrays = {
        "keels/visual": visual_keels["centres"],
        "keels/visual_mean": visual_keels["mean"],
        "keels/text": learnt.get("text_keels.centres"),
        "keels/text_mean": learnt.get("text_keels.mean"),
        "prototypes/source": learnt.get("source"),
        "prototypes/target": learnt.get("target"),
    }
    arrays |= named_values(model.text, "text_head") | named_values(model.scoring, "scoring")
    for name, value in arrays.items():
        if value is not None:
            file[name.replace(".", "/")] = value
    file["keels/visual"].attrs["experts"] = [name for name, _ in index.card.keel_experts]
    file["text_head"].attrs["encoder"] = index.card.query_encoder


def _write_captions(group: h5py.Group, plan: Plan, source: Domain, captions: SourceCaptions) -> None:
    texts = [caption.text for caption in source.captions]
    _write_strings(group, "captions", texts)
    _write_strings(group, "caption_ids", [source.items[caption.item].id for caption in source.captions])
    encoders = {
        plan.backbones.query_encoder: captions.as_queries,
        plan.backbones.keel_encoder: captions.for_keels,
    }
    for encoder, vectors in encoders.items():
        _write_rows(group, f"caption_features/{encoder.name}", texts, vectors.raw)


def _write_source_embeddings(
    file: h5py.File, index: Index, source: DomainFeatures, captions: SourceCaptions
) -> None:
    model, widths = index.adapted.model, dict(index.card.encoder_experts)

    def embed_items(block: Sequence[Item]) -> np.ndarray:
        return model.embed_items(source.vectors.joined(widths, block))

    def embed_texts(block: Sequence[str]) -> np.ndarray:
        return model.embed_texts(captions.as_queries.read(block))

    _write_rows(file, "source/embeddings", source.domain.items, embed_items)
    _write_rows(file, "source/caption_embeddings", [text for _, text in source.domain.captions], embed_texts)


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
