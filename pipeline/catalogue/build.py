"""The catalogue of both domains, and the mistakes that making it brings to light."""

from dataclasses import replace

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.experts import TEXT_ENCODERS, VISUAL_EXPERTS
from acp_retrieval.pipeline.catalogue.domain import build_domain
from acp_retrieval.pipeline.catalogue.files.fingerprints import Fingerprints, Tick
from acp_retrieval.pipeline.catalogue.items import Catalogue, Domain
from acp_retrieval.pipeline.catalogue.shortlist import Plan, plan_domain
from acp_retrieval.pipeline.config.messages import suggest
from acp_retrieval.pipeline.config.schema import Config


def build_catalogue(config: Config, remember: bool, tick: Tick | None = None) -> Catalogue:
    """With `remember`, hashes and video lengths are kept in the store, once no mistake has been found."""
    fingerprints = Fingerprints(config.store, remember, tick)
    catalogue = assemble(config, fingerprints)
    fingerprints.memory.save()
    return catalogue


def assemble(config: Config, fingerprints: Fingerprints) -> Catalogue:
    _check_experts(config)
    source_plan = plan_domain(config, "source") if config.source else None
    target_plan = plan_domain(config, "target")
    source = _domain(config, source_plan, fingerprints) if source_plan else None
    target = _domain(config, target_plan, fingerprints)
    if source:
        _check_widths(source, target)
        _check_keel_counts(config, source, target)
    hashed = sum(_count_new(domain, fingerprints.new) for domain in (source, target) if domain)
    return Catalogue(source, target, hashed)


def _count_new(domain: Domain, new: set[str]) -> int:
    if any(supplied.digest in new for supplied in domain.features.values()):
        return len(domain.items)
    return sum(item.content in new for item in domain.items)


def _domain(config: Config, plan: Plan, fingerprints: Fingerprints) -> Domain:
    domain = build_domain(plan, config.target.window_seconds, fingerprints)
    if not plan.features:
        return domain
    from acp_retrieval.pipeline.catalogue.supplied.rows import supply

    features = {name: supply(held, domain.items, fingerprints) for name, held in plan.features.items()}
    return replace(domain, features=features)


def _check_experts(config: Config) -> None:
    experts = (*config.visual_experts(), config.query_encoder(), config.keel_encoder())
    known = dict.fromkeys([*(expert.name for expert in experts), *VISUAL_EXPERTS, *TEXT_ENCODERS])
    for name in config.weights:
        if name not in known:
            raise UserError(f"{config.path}: `weights.{name}` names no expert. {suggest(name, known)}")


def _check_widths(source: Domain, target: Domain) -> None:
    for name, supplied in source.features.items():
        if supplied.width != (width := target.features[name].width):
            raise UserError(
                f"`features.{name}` has {supplied.width} numbers a row in the source but {width} in the "
                "target. Both domains need features from the same model."
            )


def _check_keel_counts(config: Config, source: Domain, target: Domain) -> None:
    if asked := config.train.text_keels:
        distinct = len({caption.text for caption in source.captions})
        _check_keels("train.text_keels", asked, distinct, "captions in the source")
    if asked := config.train.visual_keels:
        distinct = len({(item.content, item.start) for item in target.items})
        _check_keels("train.visual_keels", asked, distinct, "items in the target")


def _check_keels(key: str, asked: int, distinct: int, what: str) -> None:
    if asked > distinct:
        raise UserError(
            f"`{key}` asks for {asked:,} keels, but there are only {distinct:,} distinct {what}. "
            f"Set it to {distinct} or fewer, or leave it unset."
        )
