"""Which picture each of the user's captions is about, so that it follows that picture's content.

A caption is known by its id as written and its text. Its anchor is kept in a hidden file beside the config,
because the user's own caption files are never written to.
"""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Container, Mapping
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import write_atomically
from acp_retrieval.pipeline.plan import Plan

FORMAT_VERSION = 1


class Anchor(NamedTuple):
    """A picture or a video. Without contents, it records that a caption's id has fitted no file yet."""

    name: str = ""  # where it was last seen; empty once it is lost
    contents: tuple[str, ...] = ()  # the hashes of its files and versions; the first that exists counts


Key = tuple[str, str]  # a caption's id, without any times, and its text
Anchors = dict[str, dict[Key, Anchor]]  # by `file_key` of the caption file
Locations = Mapping[str, list[str]]  # by content, the names of the files that have it


def captions_lock(plan: Plan) -> FileLock:
    """The lock for changing the anchors, or the page's file and its log."""
    return FileLock(plan.typed_log.with_suffix(".lock"))


def file_key(plan: Plan, path: Path) -> str:
    return os.path.relpath(path, plan.path.parent)


def read_anchors(plan: Plan) -> Anchors:
    if not (path := plan.anchors).exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer acp-retrieval. Upgrade to read it.")
        return {
            file: {(written, text): Anchor(name, tuple(contents)) for written, text, name, contents in rows}
            for file, rows in stored["files"].items()
        }
    except ValueError, KeyError, TypeError:
        raise UserError(
            f"{path} is damaged. Restore it, or delete it to match the captions by their ids again."
        ) from None


def write_anchors(plan: Plan, anchors: Anchors) -> None:
    files = {file: [[*key, *anchor] for key, anchor in own.items()] for file, own in anchors.items() if own}
    content = json.dumps({"format_version": FORMAT_VERSION, "files": files})
    write_atomically(plan.anchors, content.encode())


def distinct(anchors: Anchors) -> set[Anchor]:
    return {anchor for own in anchors.values() for anchor in own.values()}


def recall(
    keys: Collection[Key], known: Mapping[Key, Anchor], fitting: Mapping[str, Anchor], exact: Container[str]
) -> dict[Key, Anchor]:
    """Return the anchors of those of a file's captions that are `known`, or are edits of known ones.

    `fitting` has the picture that each id fits now, and `exact` the ids that name theirs in full.
    """
    found = {key: known[key] for key in keys if key in known}
    corrected = _with_corrected_ids(keys, known, fitting)
    found |= corrected
    moved_texts = {text for _, text in corrected}
    replaced, same_id = defaultdict(list), {}
    for (name, text), anchor in known.items():
        if anchor.contents and text not in moved_texts:
            same_id[name] = anchor
            if (name, text) not in keys:
                replaced[name].append(anchor)
    for name, text in keys:
        if (name, text) in found:
            continue
        if earlier := replaced.get(name):  # its text was edited, or a suggestion was filled in
            found[name, text] = earlier.pop(0) if len(earlier) > 1 else earlier[0]
        elif name in same_id and name not in exact:  # one more caption under an id that is out of date
            found[name, text] = same_id[name]
    return found


def after_edit(anchor: Anchor, new: str, now: Locations, indexed: Locations) -> Anchor:
    """Add the `new` content of the file where the anchor was last seen, if that was an edit in place.

    It was not if the picture has gone to another path, or if the index knows `new` as another picture.
    """
    present = [content for content in anchor.contents if content in now]
    has_moved = any(set(now[content]) - set(indexed.get(content, ())) for content in present)
    if has_moved or new in indexed:
        return anchor
    # If the original turns up again it comes first, but a copy that was there all along does not.
    return Anchor(anchor.name, (new, *anchor.contents) if present else (*anchor.contents, new))


def _with_corrected_ids(
    keys: Collection[Key], known: Mapping[Key, Anchor], fitting: Mapping[str, Anchor]
) -> dict[Key, Anchor]:
    """Find the captions whose ids were changed to where their text's pictures are now."""
    changed = {text for name, text in keys if (name, text) not in known}
    pictures: dict[str, dict[str, Anchor]] = defaultdict(dict)  # by text and content
    for (_, text), anchor in known.items():
        if text in changed:
            pictures[text] |= dict.fromkeys(anchor.contents, anchor)
    found: dict[str, dict[Key, Anchor]] = defaultdict(dict)
    for name, text in keys:
        if name in fitting and (same := pictures.get(text, {}).get(fitting[name].contents[0])):
            found[text][name, text] = same
    whole = (own for text, own in found.items() if set(own.values()) == set(pictures[text].values()))
    return {key: anchor for own in whole for key, anchor in own.items()}
