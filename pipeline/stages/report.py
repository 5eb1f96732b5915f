"""The report stage: the part of the report that is costly, and that the index settles.

It looks at a bounded number of items, captions and pictures, whatever the size of the collections.
"""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from acp_retrieval.pipeline.catalogue.items import Catalogue, Domain
from acp_retrieval.pipeline.catalogue.sample import Sample
from acp_retrieval.pipeline.engine.cache import Output, stage_key, write_json
from acp_retrieval.pipeline.engine.run import Run, Step
from acp_retrieval.pipeline.report.album import Album
from acp_retrieval.pipeline.report.coverage import measure_coverage, own_coverage, probe_rows
from acp_retrieval.pipeline.report.curves import curves
from acp_retrieval.pipeline.report.keels import (
    MAX_KEELS,
    Members,
    keel_members,
    nearest_captions,
    visual_strips,
)
from acp_retrieval.pipeline.report.page import FINDINGS
from acp_retrieval.pipeline.report.projection import MAX_POINTS, panels
from acp_retrieval.pipeline.report.queries import extreme_queries
from acp_retrieval.pipeline.search.index import HISTORY, Index
from acp_retrieval.pipeline.stages.evaluate import QUERIES
from acp_retrieval.pipeline.stages.keels import read_keels

VERSION = 2

# A sample is in order of content hash, so its first rows are a random draw.
_SOURCE_ITEMS = 8000
_CAPTIONS = 30_000
_GAPS = 8
_GAP_PICTURES = 5


def report_step(
    run: Run,
    catalogue: Catalogue,
    sample: Sample,
    index: Index,
    text_keels: Output | None,
    evaluation: Output | None,
) -> Step:
    def build(folder: Path) -> None:
        album, members = Album(), keel_members(index.keels, index.keel_cosines)
        largest = dict(islice(members.items(), MAX_KEELS))
        widths = dict(index.card.encoder_experts)
        source = run.vectors.joined(widths, "source", sample.source[:_SOURCE_ITEMS])
        findings: dict[str, Any] = {
            "card": index.card,
            "curves": curves(index.output.json(HISTORY)),
            "panels": _panels(index, source[:MAX_POINTS]),
            "keel_count": len(members),
        }
        if evaluation:
            encoder = run.config.query_encoder()
            findings["queries"] = extreme_queries(
                index, evaluation.json(QUERIES), lambda texts: run.vectors.texts(encoder, texts), album
            )
        if catalogue.source and text_keels:
            findings["coverage"] = _coverage(run, index, largest, catalogue.source, sample, source, album)
            captions = sample.captions[:_CAPTIONS]
            vectors = run.vectors.texts(run.config.keel_encoder(), captions)
            findings["text_keels"] = nearest_captions(read_keels(text_keels), captions, vectors)
        findings["visual_keels"] = visual_strips(index, largest, album)
        write_json(folder / FINDINGS, findings | {"pictures": album.develop()})

    inputs = [output and output.name for output in (index.output, text_keels, evaluation)]
    seen = [(item.id, item.content) for item in sample.source[:_SOURCE_ITEMS]]
    return Step("report", stage_key(VERSION, inputs, seen, sample.owners[:_CAPTIONS].tolist()), 1, build)


def _panels(index: Index, source: np.ndarray) -> list[dict[str, Any]]:
    """Before and after adaptation, or one panel where nothing was adapted."""
    rows = np.random.default_rng(0).choice(len(index), min(len(index), MAX_POINTS), replace=False)
    rankings = [index.adapted] if index.card.method == "zero-shot" else [index.unadapted, index.adapted]
    return panels([(ranking.model.embed_items(source), ranking.embeddings[rows]) for ranking in rankings])


def _coverage(
    run: Run, index: Index, members: Members, domain: Domain, sample: Sample, source: np.ndarray, album: Album
) -> dict[str, Any]:
    """The visual keels farthest from the `source` features (S, D), each with its nearest source pair."""
    probes = probe_rows(members)
    items = [index.item(row) for rows in probes.values() for row in rows]
    features = run.vectors.joined(dict(index.card.encoder_experts), "target", items)
    measured = measure_coverage(features, [len(rows) for rows in probes.values()], source)
    ranked = sorted(zip(members, measured, strict=True), key=lambda pair: pair[1].cosine)
    gaps = [
        {
            "keel": keel,
            "size": len(members[keel]),
            "cosine": coverage.cosine,
            "strip": album.strip(map(index.item, members[keel][:_GAP_PICTURES]), index.root),
            "nearest": album.strip([sample.source[coverage.source_row]], domain.root)[0],
            "caption": sample.captions[np.argmax(sample.owners == coverage.source_row)],
        }
        for keel, coverage in ranked[: min(_GAPS, (len(ranked) + 1) // 2)]
    ]
    sizes = [len(rows) for rows in members.values()]
    mean = np.average([coverage.cosine for coverage in measured], weights=sizes)
    return {"gaps": gaps, "target": mean, "source": own_coverage(source), "compared": len(source)}
