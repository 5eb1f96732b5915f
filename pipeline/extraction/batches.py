"""Running the shards that make the rows which the store lacks."""

from collections.abc import Iterator, Sequence

from acp_retrieval.features import encode
from acp_retrieval.features.experts import Expert
from acp_retrieval.pipeline.devices import announce_found
from acp_retrieval.pipeline.engine.stage import Job
from acp_retrieval.pipeline.extraction.shards import MediaJob, Shard, ShardResult, TextJob

Batch = tuple[tuple[Expert, ...], tuple[MediaJob, ...], tuple[TextJob, ...]]


def run_batches(job: Job, batches: Sequence[Batch]) -> Iterator[ShardResult]:
    """Run each batch as one shard, wherever the host puts it, and yield the results as they come."""
    if not batches:
        return
    plan = job.plan
    experts = {expert for batch in batches for expert in batch[0]}
    if not plan.scheduler:  # what must fail should do so before the slow work
        announce_found(plan, encode.machine(plan.device), job.host.say)
        for expert in experts:
            encode.resolve_precision(expert, plan.precision, plan.device)
        encode.fetch(sorted(experts | {plan.backbones.query_encoder}, key=lambda expert: expert.name))
    shards = [
        Shard(index, plan.store, needed, plan.precision, plan.device, plan.sampling, media, texts)
        for index, (needed, media, texts) in enumerate(batches)
    ]
    done, total = 0.0, sum(shard.cost for shard in shards)

    def tick(cost: float) -> None:
        nonlocal done
        done += cost
        job.progress(min(done, total), total)

    tick(0)
    for result in job.host.run_shards(shards, tick):
        announce_found(plan, result.machine, job.host.say)
        yield result
