"""What a catalogue holds, in counts and examples, as `acp check` and the start of a run tell it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from acp_retrieval.features.weights.download import check_support
from acp_retrieval.pipeline.catalogue.build import build_catalogue
from acp_retrieval.pipeline.catalogue.evaluation_set import (
    gallery_notes,
    read_evaluation_set,
    read_validation_set,
)
from acp_retrieval.pipeline.catalogue.file_table import FileTable
from acp_retrieval.pipeline.catalogue.items import Caption, Catalogue, Domain, Item, readable
from acp_retrieval.pipeline.catalogue.scanner import Scanner
from acp_retrieval.pipeline.config.messages import listed
from acp_retrieval.pipeline.devices import extraction_seconds
from acp_retrieval.pipeline.engine.workdir import require_own_names
from acp_retrieval.pipeline.inputs import Note, scan_inputs, warning
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.portable import PortableModel
from acp_retrieval.pipeline.search.pointer import indexed_items
from acp_retrieval.pipeline.teaching import target_captions
from acp_retrieval.pipeline.vocabulary import read_terms

EXAMPLES = 3
_SHOWN_TERMS = 8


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

    def counts(self) -> str:
        kinds = [_counted(n, noun) for n, noun in ((self.images, "image"), (self.videos, "video")) if n]
        origin = f" from {' and '.join(kinds)}" if kinds else ""
        captions = f", {_counted(self.captions, 'caption')}" if self.captions else ""
        return f"{_counted(self.items, 'item')}{origin}{captions}"


@dataclass(frozen=True)
class Usage:
    """What a first run extracts, from both domains."""

    pictures: int
    videos: int
    captions: int


@dataclass(frozen=True)
class Findings:
    source: DomainFindings | None
    target: DomainFindings
    terms: int  # of the vocabulary
    evaluation: dict[str, int] | None
    experts: list[str]
    downloads: list[str]
    notes: list[str]
    usage: Usage
    seconds: int | None = None  # about how long that takes here, where it was asked

    def domains(self) -> list[tuple[str, DomainFindings]]:
        return [*([("Source", self.source)] if self.source else []), ("Target", self.target)]


def examine(plan: Plan, catalogue: Catalogue) -> Findings:
    source, target = catalogue.source, catalogue.target
    has_video = any(item.video for domain in (source, target) if domain for item in domain.items)
    experts = [expert for expert in plan.backbones.visual if has_video or not expert.video_only]
    experts += [plan.backbones.query_encoder, *([plan.backbones.keel_encoder] if source else [])]
    own = target_captions(plan, target.items)
    captions = [Caption(rows[0], text) for text, rows in zip(own.texts, own.rows, strict=True)]
    target = replace(target, captions=captions, left_out=target.left_out | own.left_out)
    terms, notes = read_terms(plan), list[str]()
    if terms:
        examples = listed((f"'{term}'" for term in terms), _SHOWN_TERMS)
        notes.append(Note(f"Vocabulary: {_counted(len(terms), 'term')} ({examples})"))
    elif not (plan.source or plan.model or captions):
        notes.append(_advise_a_vocabulary(plan))
    if plan.model:
        notes += _describe_model(plan.model, taught_anew=bool(captions) or terms != plan.model.vocabulary)
    if source and (method := plan.own_method()):
        with method.imported():  # a mistake in it should not wait for the extraction
            notes.append(Note(f"Method: {method.path}, from {method.files[method.module]}"))
    if source and plan.validation:
        chosen = read_validation_set(plan, target.items)
        counts = _counted(len(chosen.texts), "caption"), _counted(len(chosen.entries), "item")
        notes.append(Note(f"Validation: {' of '.join(counts)}"))
    notes += [note for domain in (source, target) if domain for note in domain.notes] + own.warnings
    if source and len(source.items) < 2:
        notes.append(warning("training needs at least 2 captioned source items. Check `source.captions`."))
    if drawn := catalogue.drawn:
        notes.append(
            Note(
                f"Of the source's {drawn.of_files:,} files and {drawn.of_captions:,} captions, "
                f"this model needs only {drawn.pictures + drawn.videos:,} items and "
                f"{drawn.captions:,} captions. "
                "`whole_source: true` uses them all."
            )
        )
    evaluation = None
    if plan.evaluation:
        gallery = read_evaluation_set(plan, target.items, own.captioned())
        evaluation = {"queries": len(gallery.texts), "gallery": len(gallery.entries)}
        trained_on = {item.content for item in source.items} if source else set()
        notes += gallery_notes(gallery, target.items, trained_on)
    return Findings(
        source=_domain_findings(source) if source else None,
        target=_domain_findings(target),
        terms=len(terms),
        evaluation=evaluation,
        experts=list(dict.fromkeys([*(expert.name for expert in experts), *plan.target.features])),
        downloads=list(dict.fromkeys(url for expert in experts if (url := expert.pending_download()))),
        notes=notes,
        usage=_usage(catalogue),
    )


def _describe_model(model: PortableModel, taught_anew: bool) -> Iterator[Note]:
    yield Note(f"Model: {model.path.name}. Nothing is trained, so `source` and `train` are not read.")
    if model.captions and taught_anew:
        yield warning(
            f"this project's own vocabulary and captions replace the {_counted(model.captions, 'caption')} "
            "that the model was taught."
        )


def _advise_a_vocabulary(plan: Plan) -> Note:
    if plan.train.method == "zero-shot":
        state = "`train.method` is zero-shot, so nothing is adapted."
    else:
        state = "There is no `source`, so short queries adapt to the target alone."
    return Note(f"{state} For better search and for tags, name what the target shows in `target.vocabulary`.")


def _usage(catalogue: Catalogue) -> Usage:
    source, drawn = catalogue.source or Domain({}, []), catalogue.drawn
    items = [*catalogue.target.items, *([] if drawn else source.items)]
    videos = sum(item.video for item in items)
    if drawn:
        return Usage(len(items) - videos + drawn.pictures, videos + drawn.videos, drawn.captions)
    return Usage(len(items) - videos, videos, len(source.captions))


def brief(findings: Findings) -> list[str]:
    """The few lines that a run prints before it starts."""
    lines: list[str] = []
    for title, domain in findings.domains():
        remarks = "".join(f"; {what}: {tally.count:,}" for what, tally in domain.remarks.items())
        lines.append(Note(f"{title}: {domain.counts()}{remarks}"))
    return lines + [f"To download: {url}" for url in findings.downloads] + findings.notes


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _duplicates(files: list[Item]) -> list[str]:
    if len({item.content for item in files}) == len(files):
        return []
    first = {item.content: item for item in reversed(files)}
    return [
        f"{first[item.content].whole} = {item.whole}" for item in files if item is not first[item.content]
    ]


def _domain_findings(domain: Domain) -> DomainFindings:
    files = [item for item in domain.items if item.file and item.start is None]
    files += {item.name: item for item in domain.items if item.start is not None and item.file}.values()
    repeated: list[str] = []
    if len(set(domain.captions)) < len(domain.captions):
        repeated = [
            domain.items[each.item].id for each, n in Counter(domain.captions).items() for _ in range(1, n)
        ]
    remarks = domain.left_out | {
        "duplicate files (kept)": _duplicates(files),
        "RAW files and Live Photo clips that are one item with their photo": [
            f"{name} with {item.id}"
            for item in files
            if item.companions
            for name in item.companions.split("/")
        ],
        "repeated captions (kept)": repeated,
    }
    videos = sum(item.video for item in files)
    spread = domain.captions[:: max(1, len(domain.captions) // EXAMPLES)][:EXAMPLES]
    return DomainFindings(
        items=len(domain.items),
        images=len(files) - videos,
        videos=videos,
        captions=len(domain.captions) + len(domain.unpaired),
        features={name: supplied.width for name, supplied in domain.features.items()},
        remarks={
            what: Tally(len(ids), [readable(name) for name in list(dict.fromkeys(ids))[: EXAMPLES + 1]])
            for what, ids in remarks.items()
            if ids
        },
        failures=[{"id": name, "reason": reason} for name, reason in domain.failures],
        samples=[{"id": domain.items[each.item].id, "caption": each.text} for each in spread],
    )


def check(plan: Plan) -> Findings:
    """Raise on any mistake. Writes nothing in the project, and only skims large files."""
    require_own_names(plan)
    read_terms(plan)  # a mistake in them should not wait until a large target has been listed
    for expert in plan.backbones.by_name().values():
        check_support(expert)
    scanner = Scanner(FileTable(plan.store, writable=False), skim=True)
    catalogue = build_catalogue(
        plan, scan_inputs(plan).listings, scanner, lambda: indexed_items(plan), whole=True
    )
    findings = examine(plan, catalogue)
    return replace(findings, seconds=round(extraction_seconds(plan, **asdict(findings.usage))))
