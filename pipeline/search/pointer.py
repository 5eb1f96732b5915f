"""current.json: which index searches use, and what it was made from."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import file_digest, write_atomically
from acp_retrieval.models.arrays import spaced
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.collections.folder import Folder
from acp_retrieval.pipeline.engine.cache import Output, open_output, require_known_format
from acp_retrieval.pipeline.engine.workdir import POINTER, write_record
from acp_retrieval.pipeline.migrations import upgraded_pointer
from acp_retrieval.pipeline.plan import Collections, Plan
from acp_retrieval.pipeline.search.index import Index, Partial, Teaching

FORMAT_VERSION = 3
_FIELDS = ("index", "teaching", "collections", "weights", "input_hashes", "partial")
_WITNESSES = 5  # files that are hashed to recognise a collection in a new place


def publish(plan: Plan, index: Index) -> None:
    """Make `index` the one that searches use. Until this moment they use the one before."""
    pointer = {
        "format_version": FORMAT_VERSION,
        "index": index.output.folder.relative_to(plan.workdir).as_posix(),
        "collections": {name: os.path.realpath(each.root) for name, each in index.collections.items()},
        "weights": index.local_weights,
        "input_hashes": index.hashes,
        "partial": index.partial,
        "teaching": index.teaching and index.teaching.output.folder.relative_to(plan.workdir).as_posix(),
    }
    content = orjson.dumps(pointer, default=str, option=orjson.OPT_INDENT_2 | orjson.OPT_SORT_KEYS)
    write = write_atomically
    with suppress(UserError):
        if index.output.folder in published_folders(plan.workdir):
            write = write_record  # only paths and times differ, which a read-only copy can do without
    write(plan.workdir / POINTER, content)


def has_index(plan: Plan) -> bool:
    return (plan.workdir / POINTER).is_file()


def has_whole_index(plan: Plan) -> bool:
    return has_index(plan) and not published_partial(plan)


def published_partial(plan: Plan) -> Partial | None:
    with suppress(OSError, UserError):
        return _read(plan.workdir)["partial"]
    return None


def require_whole_index(plan: Plan) -> None:
    if published_partial(plan):
        raise UserError(f"The index in {plan.workdir} is partial. Let `acp run` finish first.")


def published_folders(workdir: Path) -> set[Path]:
    pointer = _read(workdir) if (workdir / POINTER).is_file() else {}
    return {workdir / pointer[key] for key in ("index", "teaching") if pointer.get(key)}


def open_index(plan: Plan, any_collection: bool = False) -> Index:
    """Open the current index, which then outlives its files. An index of another target is refused."""
    if not has_index(plan):
        raise UserError(f"There is no index in {plan.workdir} yet. Make one with `acp run {plan.path}`.")
    pointer = _read(plan.workdir)
    outputs = {key: _held(plan.workdir / pointer[key]) for key in ("index", "teaching") if pointer[key]}
    if _read(plan.workdir) != pointer:  # a run published another index, and may have deleted this one
        return open_index(plan, any_collection)
    output, taught = outputs.get("index"), outputs.get("teaching")
    if not output or None in outputs.values():
        raise _damaged(plan.workdir)
    teaching = Teaching(taught) if taught else None
    still_there = {name: Path(file) for name, file in pointer["weights"].items() if Path(file).exists()}
    recorded = {name: Folder(Path(folder)) for name, folder in pointer["collections"].items()}
    weights = plan.backbones.local_weights() | still_there
    index = Index(
        output, recorded, weights, pointer["input_hashes"], plan.store, pointer["partial"], teaching
    )
    return index if any_collection else replace(index, collections=_located(index, plan))


def indexed_items(plan: Plan) -> tuple[Collections, list[Item]]:
    """The current index's folders and items. Both are empty where there is no sound index."""
    with suppress(UserError):
        index = open_index(plan, any_collection=True)
        return index.collections, index.items
    return {}, []


def _held(folder: Path) -> Output | None:
    with suppress(FileNotFoundError):
        if output := open_output(folder):
            return output.held_open()
    return None


def _read(workdir: Path) -> dict[str, Any]:
    path = workdir / POINTER
    try:
        pointer = orjson.loads(path.read_bytes())
        require_known_format(pointer, FORMAT_VERSION, path)
        pointer = upgraded_pointer(pointer)
        pointer["partial"] = pointer["partial"] and Partial(**pointer["partial"])
        return {key: pointer[key] for key in _FIELDS}
    except ValueError, KeyError, TypeError:
        raise _damaged(workdir) from None


def _damaged(workdir: Path) -> UserError:
    return UserError(f"The index in {workdir} is damaged. Rebuild it with `acp run`.")


def _located(index: Index, plan: Plan) -> Collections:
    """Find each of the index's collections among the plan's folders, even if it was moved or copied."""
    folders, located = {name: each.root for name, each in plan.target.collections.items()}, {}
    for name, collection in index.collections.items():
        recorded = collection.root
        same = (folder for folder in folders.values() if folder.resolve() == recorded.resolve())
        copies = (folder for folder in folders.values() if _holds(folder, name, index))
        found = next(same, None) or next(copies, None)
        if not found and name in folders and not (recorded.is_dir() or folders[name].is_dir()):
            found = folders[name]  # the project was moved without its media
        if not found:
            given = ", ".join(map(str, folders.values())) or "not set"
            raise UserError(
                f"The index in {plan.workdir} is of {recorded}, but `target.media` is {given}. "
                "`acp run` indexes that. Two configs need a `workdir` each, and can share a `store`."
            )
        located[name] = Folder(found)
    return located


def _holds(folder: Path, collection: str, index: Index) -> bool:
    """Whether `folder` holds most of a small sample of the collection's files, unchanged."""
    items = (index.item(row) for row in spaced(len(index), 1000))
    own = {item.file: item for item in items if item.collection == collection}
    pool = [item for item in own.values() if not item.video] or list(own.values())  # pictures hash sooner
    witnesses, found = [pool[row] for row in spaced(len(pool), _WITNESSES)], 0
    for item in witnesses:
        with suppress(OSError):
            found += file_digest(folder / item.file) == item.content
    return 2 * found > len(witnesses)
