"""A large target's first few items, found without listing or hashing the rest."""

from dataclasses import replace

from acp_retrieval.pipeline.catalogue.companions import find_companions
from acp_retrieval.pipeline.catalogue.domain import build_domain
from acp_retrieval.pipeline.catalogue.files.fingerprints import Fingerprints
from acp_retrieval.pipeline.catalogue.files.media import Media, list_collections
from acp_retrieval.pipeline.catalogue.items import Domain
from acp_retrieval.pipeline.catalogue.shortlist import Shortlist
from acp_retrieval.pipeline.plan import Plan

# Below both, the whole catalogue takes only seconds.
LARGE_FILES = 10_000
LARGE_BYTES = 2 << 30

_PICTURES, _VIDEOS = 16, 2
_QUICK_BYTES = 16 << 20


def head_of_target(plan: Plan) -> Domain | None:
    """None if the target is small, or if a split decides which files count."""
    if plan.target.split or not plan.target.collections:
        return None
    fingerprints = Fingerprints(plan.store, remember=False)
    media = Media(list_collections(plan, plan.target, LARGE_FILES), fingerprints, keep_offline=False)
    sizes = {name: size for name, (size, *_) in media.stamps.items() if size and name not in media.not_media}
    if not sizes or (len(media.stamps) < LARGE_FILES and sum(sizes.values()) < LARGE_BYTES):
        return None
    quick = [name for name in sizes if sizes[name] < _QUICK_BYTES][: 2 * _PICTURES]
    companions = find_companions(media, quick)
    names = [name for name in quick if name not in companions][:_PICTURES] or [
        min(sizes, key=sizes.__getitem__)
    ]
    domain = build_domain(Shortlist(plan.target, media, names, companions), plan.window_seconds)
    pictures, videos = ([item for item in domain.items if item.video == kind] for kind in (False, True))
    return replace(domain, items=pictures or videos[:_VIDEOS], failures=[])
