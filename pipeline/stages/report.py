"""The report stage: the part of the report that is costly, and that the index settles.

It looks at a bounded number of items, captions and pictures, whatever the size of the collections.
"""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from acp_retrieval.pipeline import facts
from acp_retrieval.pipeline.engine.cache import Output, write_json
from acp_retrieval.pipeline.engine.job import Job
from acp_retrieval.pipeline.engine.stage import Outcome, Stage
from acp_retrieval.pipeline.extraction.texts import TextVectors
from acp_retrieval.pipeline.groups.members import Members, keel_members
from acp_retrieval.pipeline.report.album import Album
from acp_retrieval.pipeline.report.coverage import measure_coverage, own_coverage, probe_rows
from acp_retrieval.pipeline.report.curves import curves
from acp_retrieval.pipeline.report.keels import (
    MAX_KEELS,
    nearest_captions,
    visual_strips,
)
from acp_retrieval.pipeline.report.page import FINDINGS
from acp_retrieval.pipeline.report.projection import MAX_POINTS, panels
from acp_retrieval.pipeline.report.queries import extreme_queries
from acp_retrieval.pipeline.search.index import HISTORY, Index
from acp_retrieval.pipeline.stages.evaluate import EVALUATE, QUERIES
from acp_retrieval.pipeline.stages.features import (
    CAPTION_FEATURES,
    SOURCE_FEATURES,
    TARGET_FEATURES,
    Captions,
    Features,
)
from acp_retrieval.pipeline.stages.index import INDEX
from acp_retrieval.pipeline.stages.keels import TEXT_KEELS, read_keels
from acp_retrieval.pipeline.stages.labels import GROUP_LABELS
from acp_retrieval.pipeline.stages.teach import TEACH

# A sample is in order of content hash, so its first rows are a random draw.
_SOURCE_ITEMS = 8000
_CAPTIONS = 30_000
_GAPS = 8
_GAP_PICTURES = 5


def _report(
    job: Job,
    index: Index,
    taught: Index | None,
    labels: Output,
    evaluation: Output | None,
    target: Features,
    source: Features | None,
    captions: Captions | None,
    text_keels: Output | None,
) -> Outcome[Output]:
    index = taught or index
    shown = source.sample[:_SOURCE_ITEMS] if source else []

    def build(folder: Path) -> None:
        album, members = Album(), keel_members(index.keels, index.keel_cosines)
        largest = dict(islice(members.items(), MAX_KEELS))
        rows = (source or target).vectors.joined(dict(index.card.encoder_experts), shown)
        findings: dict[str, Any] = {
            "card": index.card,
            "curves": curves(index.output.json(HISTORY)),
            "panels": _panels(index, rows[:MAX_POINTS]),
            "keel_count": len(members),
        }
        if evaluation:
            vectors = TextVectors(job.store.table(job.plan.backbones.query_encoder))
            findings["queries"] = extreme_queries(index, evaluation.json(QUERIES), vectors.read, album)
        if source and captions and text_keels:
            findings["coverage"] = _coverage(index, largest, target, source, captions, rows, album)
            texts = captions.texts[:_CAPTIONS]
            findings["text_keels"] = nearest_captions(
                read_keels(text_keels), texts, captions.for_keels.read(texts)
            )
        findings["visual_keels"] = visual_strips(index, largest, album)
        write_json(folder / FINDINGS, findings | {"pictures": album.develop()})

    return job.cached(1, build, [item.id for item in shown])


def _panels(index: Index, source: np.ndarray) -> list[dict[str, Any]]:
    """Before and after adaptation, or one panel where nothing was adapted."""
    rows = np.random.default_rng(0).choice(len(index), min(len(index), MAX_POINTS), replace=False)
    rankings = [index.adapted] if index.card.method == "zero-shot" else [index.unadapted, index.adapted]
    return panels([(ranking.model.embed_items(source), ranking.embeddings[rows]) for ranking in rankings])


def _coverage(
    index: Index,
    members: Members,
    target: Features,
    source: Features,
    captions: Captions,
    rows: np.ndarray,
    album: Album,
) -> dict[str, Any]:
    """The visual keels farthest from the source's features `rows` (S, D), with their nearest pairs."""
    probes = probe_rows(members)
    items = [index.item(row) for probed in probes.values() for row in probed]
    features = target.vectors.joined(dict(index.card.encoder_experts), items)
    measured = measure_coverage(features, list(map(len, probes.values())), rows)
    ranked = sorted(zip(members, measured, strict=True), key=lambda pair: pair[1].cosine)
    gaps = [
        {
            "keel": keel,
            "size": len(members[keel]),
            "cosine": coverage.cosine,
            "strip": album.strip(map(index.item, members[keel][:_GAP_PICTURES]), index.collections),
            "nearest": album.strip([source.sample[coverage.source_row]], source.domain.collections)[0],
            "caption": captions.texts[np.argmax(captions.owners == coverage.source_row)],
        }
        for keel, coverage in ranked[: min(_GAPS, (len(ranked) + 1) // 2)]
    ]
    sizes = list(map(len, members.values()))
    mean = np.average([coverage.cosine for coverage in measured], weights=sizes)
    return {"gaps": gaps, "target": mean, "source": own_coverage(rows), "compared": len(rows)}


REPORT = Stage(
    "report",
    version=3,
    reads=(facts.EVALUATION,),
    after=(
        INDEX,
        TEACH,
        GROUP_LABELS,
        EVALUATE,
        TARGET_FEATURES,
        SOURCE_FEATURES,
        CAPTION_FEATURES,
        TEXT_KEELS,
    ),
    work=_report,
)
