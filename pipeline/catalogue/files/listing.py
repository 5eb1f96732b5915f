"""The files under a folder, and a quick test of whether any input has changed. Reads no file."""

import math
import os
from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from acp_retrieval.features.decoding.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.plan import Dataset, Plan

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
CAPTION_SUFFIXES = frozenset({".txt", ".caption", ".csv", ".tsv", ".json", ".jsonl", ".parquet"})
FEATURE_SUFFIXES = frozenset({".npy"})

# Besides these, every name that starts with a dot.
_LITTER = frozenset(
    {"__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found", "Thumbs.db"}
)


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int  # unlike `modified`, no program can set it back


@dataclass(frozen=True)
class Listing:
    """Names are paths under the folder, with `/` between the parts."""

    files: dict[str, Stamp] = field(default_factory=dict)  # in order of name
    unreadable: dict[str, str] = field(default_factory=dict)  # name -> reason
    others: list[str] = field(default_factory=list)  # files with another suffix


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def list_folder(root: Path, suffixes: Container[str], plan: Plan, limit: float = math.inf) -> Listing:
    """Every file with one of the suffixes, at any depth, outside the run's own workdir and store.

    It stops once it has `limit` files.
    """
    files: dict[str, Stamp] = {}
    unreadable: dict[str, str] = {}
    others = []
    # A link back to a folder above would bring in its neighbours, so those count as seen.
    seen = {*Path(os.path.realpath(root)).parents}
    own = {Path(os.path.realpath(folder)) for folder in (plan.workdir, plan.store)}
    waiting = deque([("", str(root))])
    while waiting and len(files) < limit:
        prefix, folder = waiting.popleft()
        real = Path(os.path.realpath(folder))
        if real in seen or (prefix and real in own):
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            unreadable[prefix or "."] = f"the folder cannot be read: {error.strerror}"
            continue
        for entry in entries:
            if len(files) >= limit:
                break
            name = prefix + entry.name
            if entry.name.startswith(".") or entry.name in _LITTER:
                continue
            try:
                if entry.is_dir():
                    # Links go last, so that a folder reached in two ways keeps its own name.
                    (waiting.append if entry.is_symlink() else waiting.appendleft)((f"{name}/", entry.path))
                elif suffix(entry.name) not in suffixes:
                    others.append(name)
                elif S_ISREG((status := entry.stat()).st_mode):
                    files[name] = stamp(status)
                else:
                    unreadable[name] = "it is not an ordinary file"
            except OSError as error:
                if suffix(entry.name) in suffixes:
                    unreadable[name] = f"it cannot be read: {error.strerror}"
    return Listing(dict(sorted(files.items())), dict(sorted(unreadable.items())), sorted(others))


def outer_file(path: Path) -> Path:
    """The file in a path that goes on inside it, such as `all.h5/source/resnet50`; else the path itself."""
    return next((parent for parent in path.parents if os.path.isfile(parent)), path)  # noqa: PTH113 - never raises


def input_stamps(plan: Plan) -> dict[str, str]:
    """For each part of the input, a hash of the names, sizes and times of all the files that it reads."""

    def stamps(path: Path | None, suffixes: Container[str] = ()) -> object:
        if path is None:
            return None
        try:
            if not path.is_dir():
                return stamp(path.stat())[:2]
        except OSError as error:
            return error.errno
        listing = list_folder(path, suffixes, plan)
        return [ascii([*listing.files, *listing.unreadable]), [each[:2] for each in listing.files.values()]]

    def selection(dataset: Dataset) -> object:
        return dataset.split and stamps(dataset.split.file, CAPTION_SUFFIXES)

    def captions(dataset: Dataset | None) -> object:
        if not (dataset and dataset.captions):
            return None
        return [stamps(dataset.captions.captions, CAPTION_SUFFIXES), selection(dataset)]

    def media(dataset: Dataset | None) -> object:
        if dataset is None:
            return None
        folders = [stamps(folder, MEDIA_SUFFIXES) for folder in dataset.collections.values()]
        features = [stamps(outer_file(path), FEATURE_SUFFIXES) for path in dataset.features.values()]
        return [folders, selection(dataset), features]

    return {
        "source_media": digest(media(plan.source)),
        "source_captions": digest(captions(plan.source)),
        "target_media": digest(media(plan.target)),
        "target_captions": digest(
            [stamps(path, CAPTION_SUFFIXES) for path in (plan.typed_captions, *plan.teaching.captions)]
        ),
        "evaluation": digest(captions(plan.evaluation)),
    }
