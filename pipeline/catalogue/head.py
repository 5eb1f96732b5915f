"""A large target's first few items, found without listing or hashing the rest."""

from dataclasses import replace

from acp_retrieval.pipeline.catalogue.domain import build_domain
from acp_retrieval.pipeline.catalogue.files.fingerprints import Fingerprints
from acp_retrieval.pipeline.catalogue.files.listing import MEDIA_SUFFIXES, list_folder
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
    root = plan.target.collections.get("")
    if root is None or plan.target.split or not root.is_dir():
        return None
    listing = list_folder(root, MEDIA_SUFFIXES, plan, limit=LARGE_FILES)
    sizes = {name: stamp.size for name, stamp in listing.files.items() if stamp.size}
    if not sizes or (len(listing.files) < LARGE_FILES and sum(sizes.values()) < LARGE_BYTES):
        return None
    names = [name for name in sizes if sizes[name] < _QUICK_BYTES][:_PICTURES] or [
        min(sizes, key=sizes.__getitem__)
    ]
    chosen = Shortlist("target", root, listing, names, {}, {}, {})
    domain = build_domain(chosen, plan.window_seconds, Fingerprints(plan.store, remember=False))
    pictures, videos = ([item for item in domain.items if item.video == kind] for kind in (False, True))
    return replace(domain, items=pictures or videos[:_VIDEOS], failures=[])
