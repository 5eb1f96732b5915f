"""The files that a split selects, and the captions of each, from a caption file or a folder of them."""

from collections import defaultdict
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice
from pathlib import Path, PurePosixPath

from acp_retrieval.errors import UserError, did_you_mean
from acp_retrieval.pipeline.captions.entries import Entry, Request, Text
from acp_retrieval.pipeline.captions.layouts import checked, read_file
from acp_retrieval.pipeline.catalogue.items import split_id
from acp_retrieval.pipeline.catalogue.matching import Names
from acp_retrieval.pipeline.collections.folder import CAPTION_SUFFIXES, Folder
from acp_retrieval.pipeline.config.messages import listed, suggest
from acp_retrieval.pipeline.config.schema import CaptionFile, Split
from acp_retrieval.pipeline.plan import Dataset, Plan

ORPHANS = "captions without a file"

_ALMOST_NONE = 0.1
_COMPARED_NAMES = 2000
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face's image and video folders
_SIDECARS = (".txt", ".caption")
_MOST_TABLES = 100  # more texts than this are meant to lie beside files, even if none is named so
_NOT_CAPTIONS = ("readme", "license", "licence", "dataset_info", "dataset_infos")

LeftOut = dict[str, list[str]]


@dataclass(frozen=True)
class Selection:
    """What a dataset selects, by row of its `Names`."""

    rows: list[int]  # those in the split, or all
    captions: dict[int, list[Entry]]  # of those rows, in the file's order
    left_out: LeftOut


def require(path: Path, key: str) -> None:
    try:
        path.stat()
    except FileNotFoundError:
        near = [other.name for other in path.parent.glob("*")] if path.parent.is_dir() else []
        advice = (
            did_you_mean(path.name, near[:1000]) or " Relative paths start from the config file's folder."
        )
        raise UserError(f"`{key}`: {path} does not exist.{advice}") from None
    except OSError as error:
        raise UserError(f"`{key}`: {path} cannot be read: {error.strerror}.") from None


def select(plan: Plan, dataset: Dataset, names: Names) -> Selection:
    """Apply the dataset's split and captions."""
    left_out: LeftOut = defaultdict(list)
    rows = list(range(len(names.names)))
    if dataset.split:
        rows = _split_rows(plan, dataset, dataset.split, names, left_out)
    captions = {}
    if dataset.captions:
        captions = _captions(plan, dataset.key, dataset.captions, names, set(rows), left_out)
    return Selection(rows, captions, left_out)


def _split_rows(plan: Plan, dataset: Dataset, split: Split, names: Names, left_out: LeftOut) -> list[int]:
    key, own = dataset.key, None if split.file else dataset.captions
    if split.ids:
        ids, origin = list(split.ids), f"`{key}.split`"
    else:
        path = own.captions if own else split.file
        assert path  # the schema wants a file for a split of the target
        request = Request(
            path,
            key if own else f"{key}.split",
            ids_only=True,
            id_column=split.id_column or (own.id_column if own else None),
            split_column=split.split_column,
        )
        entries = read_entries(
            plan, request, f"{key}.captions" if own else f"{key}.split", names, defaultdict(list)
        )
        ids, origin = [entry.id for entry in _in_split(entries, split, key, request)], str(path)
    ids = [split_id(name)[0] for name in ids]
    found = names.match(ids, origin, f"narrow `{_media_key(key)}`")
    if not found:
        raise UserError(
            f"`{key}.split` selects nothing: its ids ({listed(dict.fromkeys(ids)) or 'none'}) fit none of "
            f"{listed(names.names)}. Check `{_media_key(key)}`. Named splits go as `split: {{name: [a, b]}}`."
        )
    _require_enough_pairs(origin, key, ids, found, names, range(len(names.names)))
    left_out["ids in the split without a file"] = [name for name in dict.fromkeys(ids) if name not in found]
    return sorted(set(found.values()))


def _in_split(entries: list[Entry], split: Split, key: str, request: Request) -> list[Entry]:
    if not split.name:
        return entries
    present = {name.lower() for name in {entry.split for entry in entries}} - {""}
    for name in split.name:
        if not present:
            raise request.mistake(
                f"it names no splits, so `{key}.split` cannot be `{name}`. Give a file of ids instead, "
                f"or name the column as `{key}.split.split_column`."
            )
        if name.lower() not in present:
            raise request.mistake(
                f"it has no split `{name}` for `{key}.split`. {suggest(name, sorted(present))}"
            )
    wanted = {name.lower() for name in split.name}
    return [entry for entry in entries if entry.split.lower() in wanted]


def _captions(
    plan: Plan, key: str, section: CaptionFile, names: Names, chosen: set[int], left_out: LeftOut
) -> dict[int, list[Entry]]:
    split = section.split
    own_split = split if split and split.name and split.file in (None, section.captions) else None
    request = Request(
        section.captions,
        key,
        split_column=own_split.split_column if own_split else None,
        **section.model_dump(exclude={"captions", "split", "media"}),
    )
    entries = read_entries(plan, request, f"{key}.captions", names, left_out)
    if own_split:
        entries = _in_split(entries, own_split, key, request)
    if not any(entry.text for entry in entries):
        raise request.mistake(
            f"it holds no captions. Point `{key}.captions` at a table with the columns `file` and `caption`, "
            "or at another layout in docs/inputs.md."
        )
    for position, entry in enumerate(entries):
        if "#t=" in entry.id:
            name, span = split_id(entry.id)
            entries[position] = entry._replace(id=name, span=span if section.timed else None)
    fix = f"choose with `{key}.id_column`, `{key}.split` or a narrower `{_media_key(key)}`"
    found = names.match((entry.id for entry in entries), section.captions, fix, prefer=chosen)
    captions = defaultdict(list)
    for entry in entries:
        row = found.get(entry.id)
        if not entry.text:
            left_out["empty captions"].append(entry.id)
        elif row is None:
            left_out[ORPHANS].append(entry.id)
        elif row in chosen:
            captions[row].append(entry)
        else:
            left_out["captions outside the split"].append(entry.id)
    if not captions:
        raise request.mistake(
            f"no caption matches a file{' in the split' if split else ''}. Its ids are like "
            f"{listed(dict.fromkeys(entry.id for entry in entries))} and the files are like "
            f"{listed(names.names[row] for row in sorted(chosen))}. "
            f"Check `{key}.captions` and `{_media_key(key)}`, or set `{key}.id_column`."
        )
    ids = [entry.id for entry in entries]
    _require_enough_pairs(section.captions, key, ids, found, names, chosen)
    return captions


def _require_enough_pairs(
    origin: object, key: str, ids: list[str], found: Mapping[str, int], names: Names, rows: Collection[int]
) -> None:
    """Refuse a pairing that leaves out nearly all ids and files, since their spellings must differ."""
    paired = set(found.values())
    files = sum(row in rows for row in paired)
    if files > _ALMOST_NONE * len(rows):
        return
    distinct = dict.fromkeys(name.partition("#")[0] for name in ids)  # without captions' numbers
    matched = {name.partition("#")[0] for name in found}
    if len(matched) > _ALMOST_NONE * len(distinct):
        return
    example = next(name for name in distinct if name not in matched)[:200]
    unpaired = list(islice((names.names[row] for row in sorted(rows) if row not in paired), _COMPARED_NAMES))
    [nearest] = get_close_matches(example, unpaired, 1, cutoff=0)
    raise UserError(
        f"{origin}: only {len(matched):,} of its {len(distinct):,} ids fit a file, and only {files:,} of the "
        f"{len(rows):,} files have one. The id `{example}` fits none; the nearest file is `{nearest}`. "
        f"Check `{_media_key(key)}` and `{key}.id_column`, or make the names agree. "
        f"If these few are all that you want, list their ids as `{key}.split`."
    )


def read_entries(plan: Plan, request: Request, key: str, names: Names, left_out: LeftOut) -> list[Entry]:
    """Read a caption file, or a folder of them."""
    require(request.path, key)
    if not request.path.is_dir():
        return read_file(request)
    files = sorted(Folder(request.path).list(CAPTION_SUFFIXES, plan.outputs).files)
    entries, mistakes = _read_folder(request, files, names, set(plan.inputs()))
    if mistakes:
        left_out["caption files that are not read"] += mistakes
    return entries


def _media_key(key: str) -> str:
    return "source.media" if key == "source" else "target.media"


def _read_folder(
    request: Request, files: list[str], names: Names, reserved: Container[Path]
) -> tuple[list[Entry], list[str]]:
    """Return the captions among a folder's `files`, and the error of each table that could not be read.

    `reserved` are tables that the config gives another use.
    """
    paths = [path for path in map(PurePosixPath, files) if path.stem.lower() not in _NOT_CAPTIONS]
    if metadata := [path for path in paths if path.name in _METADATA]:
        return [
            entry._replace(id=str(path.parent / entry.id))
            for path in metadata
            for entry in read_file(replace(request, path=request.path / path))
        ], []
    texts = [path for path in paths if path.suffix.lower() in _SIDECARS]
    entries: list[Entry] = []
    mistakes = []
    if len(texts) <= _MOST_TABLES and not any(names.fits(_stem(path)) for path in texts):
        # A file named after a picture holds its metadata, such as the JSON that Google Takeout adds.
        tables = [
            path for path in paths if request.path / path not in reserved and not names.fits(_stem(path))
        ]
        for path in names.not_of_other_folders(tables):
            try:
                entries += _table(request, path, names)
            except UserError as mistake:  # data sets keep other annotations beside their captions
                mistakes.append(str(mistake))
    if mistakes and not (entries or texts):
        raise UserError(mistakes[0])
    return entries or [entry for path in texts for entry in _sidecar(request, path)], mistakes


def _stem(path: PurePosixPath) -> str:
    return str(path.with_suffix(""))


def _sidecar(request: Request, path: PurePosixPath) -> list[Entry]:
    text, name = Text(replace(request, path=request.path / path)), _stem(path)
    return checked((Entry(name, line.strip()) for _, line in text if line.strip()), text.request)


def _table(request: Request, path: PurePosixPath, names: Names) -> list[Entry]:
    """Read one of a folder's tables. If it names no splits, its name is the split, as with `train.csv`."""
    entries = read_file(replace(request, path=request.path / path))
    if not (request.ids_only or any(entry.text for entry in entries)):
        return []
    if path.suffix.lower() in _SIDECARS and not any(
        names.fits(entry.id.rpartition("/")[2]) for entry in entries
    ):
        return []  # prose
    # A table in `cat/` that says `1.jpg` means `cat/1.jpg`, if there are such files.
    beside = path.parent.name and any(names.fits(f"{path.parent}/{entry.id}") for entry in entries)
    folder = f"{path.parent}/" if beside else ""
    return [entry._replace(id=folder + entry.id, split=entry.split or path.stem) for entry in entries]
