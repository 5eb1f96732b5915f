"""Presents the pointers and indexes of earlier formats in today's form.

An earlier index reads as one segment. Format 1 has no frames, copies or dates. Format 2 has a row for every
copy of a file, and lists the copies in a file of their own.
"""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from acp_retrieval.features.store import first_format_origin

_LATER_COLUMNS = ("collection", "date", "companions", "companion_contents")


def upgraded_pointer(pointer: dict[str, Any]) -> dict[str, Any]:
    """Keep only the input hashes that are still computed as they were, which are those of settings."""
    version = pointer["format_version"]
    if version > 2:
        return pointer
    kept = ("`train.", "`precision`") if version == 1 else "`"
    hashes = {name: value for name, value in pointer["facts"].items() if name.startswith(kept)}
    if version == 1:
        pointer = pointer | {"collections": {"": pointer["media"]} if pointer["media"] else {}}
    return {"partial": None, "teaching": None} | pointer | {"input_hashes": hashes}


def upgraded_card(saved: dict[str, Any], store: Path) -> dict[str, Any]:
    """Format 1 named each backbone's weights by their address alone. The shards of its time say the rest."""
    if "backbones" in saved:
        return saved
    backbones = {}
    for name, weights in saved.pop("weights").items():
        known = {"name": name, "weights": weights, "version": 1}
        spec, provenance = first_format_origin(store, known) or (known, None)
        backbones[name] = {"spec": spec, "provenance": provenance}
    return saved | {"backbones": backbones}


def upgraded_columns(columns: dict[str, list]) -> dict[str, list]:
    """Fill the columns of items.json that an earlier format lacks with empty text."""
    return columns | {name: [""] * len(columns["id"]) for name in _LATER_COLUMNS if name not in columns}


def upgraded_captioned(captioned: dict[str, Any]) -> dict[str, Any]:
    """Format 2 listed the captioned rows without saying which of them share a caption."""
    return captioned if "subjects" in captioned else captioned | {"subjects": [captioned["rows"]]}


def absent_array(file: str, files: Collection[str], read: Callable[[str], np.ndarray]) -> np.ndarray:
    """What an earlier index would hold in a `file` that is not among its `files`. `read` loads those."""
    items = len(read("keel.npy"))
    if file == "positions.npy":
        positions = np.arange(items)
        if "copies.npy" in files:
            rows, firsts = read("copies.npy").T
            positions[rows] = firsts
        return positions
    if file == "frame-counts.npy":
        return np.zeros(items, np.int64)
    if file.endswith("-frames.npy"):
        return read(file.replace("-frames", "-embeddings"))[:0]
    return np.empty(0, np.float32)  # the frames' times or biases


def merges_windows(files: Collection[str]) -> bool:
    """Whether an index with these files merges windows that repeat. In format 1 each is a hit of its own."""
    return "frame-counts.npy" in files
