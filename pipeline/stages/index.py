"""The index stage: embeds every target item and frame with the trained model."""

from pathlib import Path

from acp_retrieval.pipeline.engine.cache import Output
from acp_retrieval.pipeline.engine.stage import Job, Outcome, Stage
from acp_retrieval.pipeline.search.build import VERSION, IndexBuilder
from acp_retrieval.pipeline.search.index import CARD, Index, parse_card
from acp_retrieval.pipeline.stages.features import TARGET_FEATURES, DomainFeatures
from acp_retrieval.pipeline.stages.train import TRAIN


def _index(job: Job, model: Output, target: DomainFeatures) -> Outcome[Index]:
    plan, items = job.plan, target.domain.items
    builder = IndexBuilder(model, parse_card(model.json(CARD), plan.store), target.vectors, items)

    def build(folder: Path) -> None:
        builder.write(folder, None if job.forced else job.folder, job.progress)

    outcome = job.cached(len(items), build, builder.fingerprint)
    collections, local = target.domain.collections, plan.backbones.local_weights()
    return outcome.giving(
        Index(outcome.product, collections, local, job.hashes, plan.store, known_items=items)
    )


INDEX = Stage("index", version=VERSION, reads=(), after=(TRAIN, TARGET_FEATURES), work=_index)
