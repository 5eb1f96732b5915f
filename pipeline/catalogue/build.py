"""The catalogue of both domains, and the mistakes that making it brings to light."""

from dataclasses import replace

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.catalogue.absent import Indexed, absence_notes, not_indexed, with_offline_in_index
from acp_retrieval.pipeline.catalogue.domain import build_domain
from acp_retrieval.pipeline.catalogue.files.fingerprints import Fingerprints, Tick
from acp_retrieval.pipeline.catalogue.files.pruning import prune
from acp_retrieval.pipeline.catalogue.items import Catalogue, Domain, Drawn
from acp_retrieval.pipeline.catalogue.sample import draw_source
from acp_retrieval.pipeline.catalogue.shortlist import Shortlist, shortlist
from acp_retrieval.pipeline.catalogue.supplied import featureless, supply
from acp_retrieval.pipeline.plan import Plan


def build_catalogue(
    plan: Plan,
    remember: bool,
    tick: Tick | None = None,
    retry: bool = False,
    indexed: Indexed = not_indexed,
    source: bool = True,
) -> Catalogue:
    """With `remember`, hashes and video lengths are kept in the store, once no mistake has been found."""
    return assemble(plan, Fingerprints(plan.store, remember, tick, retry=retry), indexed, with_source=source)


def assemble(
    plan: Plan, fingerprints: Fingerprints, indexed: Indexed, whole: bool = False, with_source: bool = True
) -> Catalogue:
    """With `whole`, the source is not cut down to its draw."""
    source_files = shortlist(plan, plan.source, fingerprints) if plan.source and with_source else None
    target_files = shortlist(plan, plan.target, fingerprints)
    source, drawn = _source(plan, source_files, fingerprints, whole) if source_files else (None, None)
    target = _domain(plan, target_files, fingerprints, indexed)
    if source:
        _check_widths(source, target)
        _check_keel_counts(plan, source, target)
    hashed = sum(_count_new(domain, fingerprints.new) for domain in (source, target) if domain)
    domains = [files for files in (source_files, target_files) if files]
    if fingerprints.memory.writable:
        shrank = [files.media.forget_what_is_gone() for files in domains]
        fingerprints.memory.save()
        if any(shrank):
            prune(fingerprints.memory)
    deleted = any(each.deleted_folders for files in domains for each in files.media.absences.values())
    return Catalogue(source, target, hashed, drawn, fingerprints.unsettled or deleted)


def _source(
    plan: Plan, files: Shortlist, fingerprints: Fingerprints, whole: bool
) -> tuple[Domain, Drawn | None]:
    draw = None if plan.whole_source else draw_source(files.captions)
    if draw is None or whole:
        return _domain(plan, files, fingerprints), draw.counts if draw else None
    chosen = replace(files, names=[name for name in files.names if name in draw.paired], captions=draw.paired)
    return replace(_domain(plan, chosen, fingerprints), unpaired=draw.unpaired), draw.counts


def _count_new(domain: Domain, new: set[str]) -> int:
    if any(supplied.digest in new for supplied in domain.features.values()):
        return len(domain.items)
    return sum(item.content in new for item in domain.items) if new else 0


def _domain(
    plan: Plan, chosen: Shortlist, fingerprints: Fingerprints, indexed: Indexed = not_indexed
) -> Domain:
    domain = build_domain(chosen, plan.window_seconds)
    if chosen.features:
        features = {name: supply(held, domain.items, fingerprints) for name, held in chosen.features.items()}
        domain = replace(domain, features=features)
        if not plan.backbones.visual:
            domain = domain.without(featureless(domain))
    else:
        domain = with_offline_in_index(domain, chosen.media, indexed)
    return replace(domain, notes=absence_notes(domain, chosen.media))


def _check_widths(source: Domain, target: Domain) -> None:
    for name, supplied in source.features.items():
        if supplied.width != (width := target.features[name].width):
            raise UserError(
                f"`features.{name}` has {supplied.width} numbers a row in the source but {width} in the "
                "target. Both domains need features from the same model."
            )


def _check_keel_counts(plan: Plan, source: Domain, target: Domain) -> None:
    if asked := plan.train.text_keels:
        distinct = len({*(caption.text for caption in source.captions), *source.unpaired})
        _check_keels("train.text_keels", asked, distinct, "captions in the source")
    if asked := plan.train.visual_keels:
        distinct = len({(item.content, item.start) for item in target.items})
        _check_keels("train.visual_keels", asked, distinct, "items in the target")


def _check_keels(key: str, asked: int, distinct: int, what: str) -> None:
    if asked > distinct:
        raise UserError(
            f"`{key}` asks for {asked:,} keels, but there are only {distinct:,} distinct {what}. "
            f"Set it to {distinct} or fewer, or leave it unset."
        )
