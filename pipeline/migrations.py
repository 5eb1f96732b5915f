"""Reading what earlier releases wrote. Each function gives old data in today's form, and changes no file.

An earlier index reads as one segment. Its format 1 has no frames, copies or dates. Format 2 has a row for
every copy of a file, and lists the copies in a file of their own.
"""

import os
from ast import literal_eval
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import h5py
import numpy as np
import orjson
import xxhash

from acp_retrieval.features.files import digest
from acp_retrieval.features.store import newest_first, table_name
from acp_retrieval.pipeline.collections.stamps import STAMP, utc_date

# What the run record and the file table have taken the place of.
REPLACED_IN_WORKDIR = ("claims/claimants.json", "claims/*.npz", "stages/results.json", "stages/last-run")
REPLACED_IN_STORE = ("fingerprints/*.json", "undecodable-*.json")

_LATER_COLUMNS = ("collection", "date", "companions", "companion_contents")


def run_record(journal: dict[str, Any], workdir: Path, config: str) -> dict[str, Any]:
    """The run record, from a journal of format 1 or 2 and the claims and results beside it.

    Inputs are hashed otherwise now, so its stages have no hashes, and count as run by an earlier release.
    """
    stages = journal["stages"]
    if (workdir / "claims/claimants.json").exists():
        claimants = _read_json(workdir / "claims/claimants.json")["claimants"]
    else:
        held = {f"{keys.stem} claims": f"claims/{keys.name}" for keys in workdir.glob("claims/*.npz")}
        for name, stage in stages.items():
            held |= {f"{name} stages": str(Path(f).parent) for f in stage["files"] if f.startswith("stages/")}
        claimants = [{"config": config, "overrides": [], "published": held, "latest": held}]
    configs = [
        each | {"needs": _needs(workdir, each["latest"]), "indexed": _needs(workdir, each["published"])}
        for each in claimants
    ]
    results = []
    with suppress(OSError, ValueError):
        results = _read_json(workdir / "stages/results.json")["results"]
    return {"stages": stages, "configs": configs, "results": results}


def _needs(workdir: Path, claims: dict[str, str]) -> dict[str, list[str]]:
    """A claim on features listed their keys, table by table. The whole of each such table is now needed."""
    needs = {}
    for claim, path in claims.items():
        name = claim.replace("trial ", "variant ").rpartition(" ")[0]
        if not path.endswith(".npz"):
            needs[f"{name} output"] = [path]
            continue
        try:
            with suppress(FileNotFoundError), ZipFile(workdir / path) as keys:
                needs[f"{name} features"] = [f"store:{each.partition('/')[0]}" for each in keys.namelist()]
        except BadZipFile:
            needs[f"{name} features"] = ["store:"]
    return needs


def fingerprints(store: Path, root: str) -> tuple[list[tuple[Any, ...]], list[str]]:
    """A collection's rows for the file table, and the folders at which a drive was mounted.

    Dates in UTC were stored in the local time of that day. So a video keeps its hash but not its kind, which
    has its first bytes read again.
    """
    entries = _fingerprint_table(store, f"files-{digest(ascii(Path(root)))}")
    mounts = list(map(literal_eval, entries.pop("/", {}).get("mounts", ())))
    rows = []
    for name, entry in entries.items():
        content, size, modified, changed, link, kind, taken = (entry + [""] * 3)[:7]
        stamp = STAMP.pack(size, modified % 2**64, changed) + os.fsencode(literal_eval(link or "''"))
        date = taken or utc_date(modified / 1e9)
        rows.append((literal_eval(name), stamp, content, kind * (kind != "video"), date, int(bool(taken))))
    return rows, mounts


def answers(store: Path, topic: str) -> dict[str, Any]:
    """A topic of the file table, which had a JSON file of its own."""
    with suppress(OSError, ValueError, TypeError):
        return dict(_read_json(store / f"{topic}.json"))
    return _fingerprint_table(store, topic)


def _fingerprint_table(store: Path, name: str) -> dict[str, Any]:
    with suppress(OSError, ValueError, KeyError):
        stored = (store / "fingerprints" / f"{name}.json").read_bytes()
        table = orjson.loads(stored)
        if table["checksum"] == xxhash.xxh3_128_hexdigest(stored.partition(b"\n")[2].removesuffix(b"}")):
            return table["entries"]
    return {}


def _read_json(path: Path) -> Any:
    return orjson.loads(path.read_bytes())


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
        spec, provenance = _first_format_origin(store, known) or (known, None)
        backbones[name] = {"spec": spec, "provenance": provenance}
    return saved | {"backbones": backbones}


def _first_format_origin(
    store: Path, known: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]] | None:
    """The spec and provenance of the newest shard of format 1 whose spec has what is `known`."""
    tables = table_name(known).rpartition("-")[0] + "-" + "?" * 16
    for path in newest_first(store.glob(f"{tables}/*/*.h5")):
        with suppress(OSError, KeyError, ValueError), h5py.File(path, locking=False) as shard:
            spec, provenance = (orjson.loads(shard.attrs[name]) for name in ("spec", "provenance"))
            if shard.attrs["format_version"] == 1 and known.items() <= spec.items():
                provenance.pop("file", None)  # a local checkpoint's name
                return spec, provenance
    return None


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
