"""The index stage: embeds every target item and frame with the trained model."""

from pathlib import Path

from acp_retrieval.pipeline.engine.cache import Output
from acp_retrieval.pipeline.engine.job import Job
from acp_retrieval.pipeline.engine.stage import Outcome, Stage
from acp_retrieval.pipeline.search.build import VERSION, write_index
from acp_retrieval.pipeline.search.index import CARD, Index, item_columns, parse_card
from acp_retrieval.pipeline.stages.features import TARGET_FEATURES, DomainFeatures
from acp_retrieval.pipeline.stages.train import TRAIN


def _index(job: Job, model: Output, target: DomainFeatures) -> Outcome[Index]:
    plan, items = job.plan, target.domain.items
    card = parse_card(model.json(CARD), plan.store)

    def build(folder: Path) -> None:
        write_index(
            folder, model, card, target.vectors, items, None if job.forced else job.folder, job.progress
        )

    features = target.vectors.fingerprint(dict(card.keel_experts), items)
    outcome = job.cached(len(items), build, features, item_columns(items))
    local = plan.backbones.local_weights()
    return outcome.giving(Index(outcome.product, target.domain.collections, local, job.hashes, plan.store))


INDEX = Stage("index", version=VERSION, reads=(), after=(TRAIN, TARGET_FEATURES), work=_index)
