"""The captions that teach: `target.captions` and those typed on the page, each with its items."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.captions.entries import Entry, Request, Span
from acp_retrieval.pipeline.captions.typed import read_captions
from acp_retrieval.pipeline.catalogue.items import Item, split_id
from acp_retrieval.pipeline.catalogue.matching import Names
from acp_retrieval.pipeline.catalogue.selection import ORPHANS, LeftOut, read_entries
from acp_retrieval.pipeline.cells import unescape
from acp_retrieval.pipeline.config.messages import listed
from acp_retrieval.pipeline.plan import Plan

OUTSIDE = "captions whose times lie outside their video"


@dataclass(frozen=True)
class TargetCaptions:
    """In order of content, so that neither names nor the order of a file's rows change what is learnt."""

    texts: list[str]
    rows: list[list[int]]  # of each text: its item, or a video's windows, and their copies
    spans: list[Span | None]  # the times in those videos that it describes
    left_out: LeftOut

    @property
    def fingerprint(self) -> str:
        return digest(self.texts, self.rows, self.spans)

    def subjects(self) -> tuple[list[tuple[list[int], Span | None]], list[int]]:
        """The distinct rows and spans that are described, and each text's place among them."""
        runs = [
            (subject, len(list(same))) for subject, same in groupby(zip(self.rows, self.spans, strict=True))
        ]
        return [subject for subject, _ in runs], [
            at for at, (_, count) in enumerate(runs) for _ in range(count)
        ]

    def captioned(self) -> list[int]:
        return sorted({row for rows in self.rows for row in rows})


def target_captions(plan: Plan, items: Sequence[Item]) -> TargetCaptions:
    """Read afresh. `items` are the target's."""
    left_out: LeftOut = defaultdict(list)
    if not plan.teaches():
        return TargetCaptions([], [], [], left_out)
    parts, copies = defaultdict(list), defaultdict(list)
    for row, item in enumerate(items):
        parts[item.whole].append(item)
        copies[item.key].append(row)
    found = set()
    for name, entry in _matched(plan, Names.of(plan, plan.target, list(parts)), left_out):
        if keys := tuple(item.key for item in parts.get(name, ()) if _describes(entry.span, item)):
            found.add((keys, entry.span, entry.text))
        else:
            left_out[OUTSIDE if name else ORPHANS].append(entry.id)
    ordered = sorted(found, key=lambda caption: (caption[0], caption[1] or (), caption[2]))
    rows = [[row for key in keys for row in copies[key]] for keys, *_ in ordered]
    return TargetCaptions([text for *_, text in ordered], rows, [span for _, span, _ in ordered], left_out)


def distinct_rows(items: Sequence[Item]) -> list[int]:
    """One row for each distinct item. They are in order of hash, so the first few are a random draw."""
    by_key = {items[row].key: row for row in reversed(range(len(items)))}
    return [by_key[key] for key in sorted(by_key)]


def _matched(plan: Plan, names: Names, left_out: LeftOut) -> Iterator[tuple[str, Entry]]:
    """Each caption, after the name of its file: empty if there is none."""
    for path, written in _files(plan, names, left_out):
        entries = [_with_times(entry, plan.teaching.timed) for entry in written if entry.text]
        ids, typed = (entry.id for entry in entries), path == plan.typed_captions
        rows = names.match(ids, path, "choose with `target.id_column`", guess=not typed)
        # Typed captions had their files once, and must not stop a run now that those are gone.
        if entries and not rows and not typed and not plan.target.split:
            raise UserError(
                f"{path}: no caption matches a file. Its ids are like "
                f"{listed(dict.fromkeys(entry.id for entry in entries))} and the files are like "
                f"{listed(names.names)}. Check `target.captions`, or set `target.id_column`."
            )
        yield from ((names.names[rows[entry.id]] if entry.id in rows else "", entry) for entry in entries)


def _files(plan: Plan, names: Names, left_out: LeftOut) -> Iterator[tuple[Path, list[Entry]]]:
    typed = read_captions(plan).items()
    yield plan.typed_captions, [Entry(name, text) for name, texts in typed for text in texts]
    columns = plan.teaching.model_dump(exclude={"captions"})
    for path in plan.teaching.captions:
        if path != plan.typed_captions:
            entries = read_entries(
                plan, Request(path, "target", **columns), "target.captions", names, left_out
            )
            yield (
                path,
                [entry._replace(id=unescape(entry.id), text=unescape(entry.text)) for entry in entries],
            )


def _with_times(entry: Entry, timed: bool) -> Entry:
    name, span = split_id(entry.id)
    return entry._replace(id=name, span=span if timed else None) if span else entry


def _describes(span: Span | None, item: Item) -> bool:
    """Whether they share half of the shorter of the two. Without times, a caption describes every part."""
    if span is None or item.start is None or item.end is None:
        return True
    shared = min(span[1], item.end) - max(span[0], item.start)
    return shared >= min(span[1] - span[0], item.end - item.start) / 2 >= 0
