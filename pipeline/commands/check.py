"""What a run would find, told before any model loads."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from acp_retrieval.pipeline.catalogue.build import assemble
from acp_retrieval.pipeline.catalogue.files.fingerprints import Fingerprints
from acp_retrieval.pipeline.catalogue.gallery import Gallery, read_gallery
from acp_retrieval.pipeline.catalogue.items import Catalogue, Domain, Item, readable
from acp_retrieval.pipeline.config.messages import listed
from acp_retrieval.pipeline.config.schema import Config

_EXAMPLES = 3


@dataclass(frozen=True)
class Tally:
    count: int
    examples: list[str]


@dataclass(frozen=True)
class DomainFindings:
    items: int
    images: int
    videos: int
    captions: int
    features: dict[str, int]  # the width of each that the user supplies
    remarks: dict[str, Tally]  # what was left out, and what is there twice
    failures: list[dict[str, str]]
    samples: list[dict[str, str]]


@dataclass(frozen=True)
class Findings:
    source: DomainFindings | None
    target: DomainFindings
    evaluation: dict[str, int] | None
    experts: list[str]
    downloads: list[str]
    notes: list[str]


def check(config: Config) -> Findings:
    """Raise on any mistake. Writes nothing, and only skims large files."""
    return check_catalogue(config, assemble(config, Fingerprints(config.store, remember=False, skim=True)))


def check_catalogue(config: Config, catalogue: Catalogue) -> Findings:
    source, target = catalogue.source, catalogue.target
    has_video = any(item.video for domain in (source, target) if domain for item in domain.items)
    experts = [expert for expert in config.visual_experts() if has_video or not expert.video_only]
    experts += [config.query_encoder(), *([config.keel_encoder()] if source else [])]
    notes = [] if source else ["There is no `source`, so search is zero-shot: nothing is adapted."]
    if source and len(source.items) < 2:
        notes.append("Warning: training needs at least 2 captioned source items. Check `source.captions`.")
    evaluation = None
    if config.evaluation:
        gallery = read_gallery(config, target.items)
        evaluation = {"queries": len(gallery.texts), "gallery": len(gallery.entries)}
        trained_on = {item.content for item in source.items} if source else set()
        notes += gallery_notes(gallery, target.items, trained_on)
    return Findings(
        source=_domain_findings(source) if source else None,
        target=_domain_findings(target),
        evaluation=evaluation,
        experts=list(dict.fromkeys([*(expert.name for expert in experts), *config.features])),
        downloads=list(dict.fromkeys(url for expert in experts if (url := expert.pending_download()))),
        notes=notes,
    )


def gallery_notes(gallery: Gallery, items: Sequence[Item], trained_on: set[str]) -> list[str]:
    """What anyone reading the metrics should know. `items` are the target's, as given to `read_gallery`."""
    notes = []
    shared = [items[rows[0]].whole for rows in gallery.entries if items[rows[0]].content in trained_on]
    if shared:
        same, verdict = ("content", "so") if items[0].file else ("id", "and if they are the same items")
        notes.append(
            f"Warning: {len(shared):,} of the {len(gallery.entries):,} gallery items are also in the "
            f"source, with the same {same} ({listed(shared)}), {verdict} recall is inflated. "
            "Keep them apart with `source.split` or `evaluation.split`."
        )
    if gallery.orphans:
        notes.append(f"Evaluation captions without a target item are left out: {gallery.orphans:,}.")
    if gallery.timed:
        notes.append("Evaluation ignores the captions' times: a query has to find its video, by any window.")
    return notes


def summarise(findings: Findings) -> dict[str, Any]:
    return asdict(findings)


def brief(findings: Findings) -> list[str]:
    """The few lines that a run prints before it starts."""
    lines = []
    for title, domain in _domains(findings):
        remarks = "".join(f"; {what}: {tally.count:,}" for what, tally in domain.remarks.items())
        lines.append(f"{title}: {_counts(domain)}{remarks}")
    return lines + [f"To download: {url}" for url in findings.downloads] + findings.notes


def describe(findings: Findings) -> str:
    lines = []
    for title, domain in _domains(findings):
        lines.append(f"{title}: {_counts(domain)}")
        lines += [f"  features {name}: {width} numbers a row" for name, width in domain.features.items()]
        for what, tally in domain.remarks.items():
            lines.append(f"  {what}: {tally.count:,} ({listed(tally.examples, _EXAMPLES)})")
        if domain.failures:
            lines.append(f"  failed: {len(domain.failures):,}")
            lines += [f"    {each['id']}: {each['reason']}" for each in domain.failures[:10]]
        lines += [f"  {each['id']}  {each['caption'][:100]!r}" for each in domain.samples]
    if evaluation := findings.evaluation:
        lines.append(f"Evaluation: {evaluation['queries']:,} queries, a gallery of {evaluation['gallery']:,}")
    lines.append(f"Experts: {', '.join(findings.experts)}")
    lines += [f"To download: {url}" for url in findings.downloads] or ["Nothing to download."]
    return "\n".join(lines + findings.notes)


def _domains(findings: Findings) -> list[tuple[str, DomainFindings]]:
    return [*([("Source", findings.source)] if findings.source else []), ("Target", findings.target)]


def _counts(domain: DomainFindings) -> str:
    def counted(count: int, noun: str) -> str:
        return f"{count:,} {noun}{'' if count == 1 else 's'}"

    kinds = [counted(n, noun) for n, noun in ((domain.images, "image"), (domain.videos, "video")) if n]
    origin = f" from {' and '.join(kinds)}" if kinds else ""
    captions = f", {counted(domain.captions, 'caption')}" if domain.captions else ""
    return f"{counted(domain.items, 'item')}{origin}{captions}"


def _domain_findings(domain: Domain) -> DomainFindings:
    files = {item.file: item for item in domain.items if item.file}
    by_content = defaultdict(list)
    for item in files.values():
        by_content[item.content].append(item.whole)
    repeated: list[str] = []
    if len(set(domain.captions)) < len(domain.captions):
        repeated = [
            domain.items[each.item].id for each, n in Counter(domain.captions).items() for _ in range(1, n)
        ]
    remarks = domain.left_out | {
        "duplicate files (kept)": [f"{ids[0]} = {copy}" for ids in by_content.values() for copy in ids[1:]],
        "repeated captions (kept)": repeated,
    }
    videos = sum(item.video for item in files.values())
    spread = domain.captions[:: max(1, len(domain.captions) // _EXAMPLES)][:_EXAMPLES]
    return DomainFindings(
        items=len(domain.items),
        images=len(files) - videos,
        videos=videos,
        captions=len(domain.captions),
        features={name: supplied.width for name, supplied in domain.features.items()},
        remarks={
            what: Tally(len(ids), [readable(name) for name in list(dict.fromkeys(ids))[: _EXAMPLES + 1]])
            for what, ids in remarks.items()
            if ids
        },
        failures=[{"id": name, "reason": reason} for name, reason in domain.failures],
        samples=[{"id": domain.items[each.item].id, "caption": each.text} for each in spread],
    )
