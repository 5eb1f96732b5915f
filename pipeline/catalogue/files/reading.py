"""Reading new files once, for their hash, their kind and their date."""

import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xxhash

from acp_retrieval.features.decoding.dates import date_taken
from acp_retrieval.features.decoding.formats import kind_of
from acp_retrieval.features.decoding.pieces import Failure
from acp_retrieval.features.files import MediaFile, file_digest
from acp_retrieval.pipeline.catalogue.files.listing import Listing
from acp_retrieval.pipeline.catalogue.files.records import Record
from acp_retrieval.pipeline.catalogue.files.stamps import CHANGED, settled, stamp

SKIM_ABOVE_BYTES = 1 << 20

_THREADS = 4
_BATCH_FILES = 256
_BATCH_BYTES = 256 << 20


def read_files(
    listing: Listing, contents: Mapping[str, str | None], skim: bool
) -> Iterator[list[tuple[str, Record | Failure]]]:
    """The record of each file in `contents`, in batches. One whose hash is given is not hashed."""

    def read(name: str) -> Record | Failure:
        path, listed, began = listing.path(name), listing.files[name], time.time_ns()
        try:
            size, modified, changed, _ = before = stamp(os.stat(path))  # noqa: PTH116
            content = contents[name] if before == listed else None
            content = content or (
                skimmed(path, size) if skim and size > SKIM_ABOVE_BYTES else file_digest(path)
            )
            with MediaFile(path).open() as file:
                kind, taken = kind_of(file, path), date_taken(file)
            if stamp(os.stat(path)) != before:  # noqa: PTH116
                return CHANGED
        except OSError as error:
            return Failure(f"it cannot be read: {error.strerror}", transient=True)
        vouched = before == listed and settled(changed, began)
        date = taken.isoformat(timespec="seconds").replace("+00:00", "Z") if taken else ""
        return Record(content, size, modified, changed if vouched else 0, "", str(kind), date)

    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(lambda names: [(name, read(name)) for name in names], _batches(listing, contents))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def skimmed(path: str, size: int) -> str:
    hasher = xxhash.xxh3_128(str(size).encode())
    with Path(path).open("rb", buffering=0) as file:
        for offset in (0, size // 2, size - 4096):
            file.seek(offset)
            hasher.update(file.read(4096))
    return hasher.hexdigest()


def _batches(listing: Listing, names: Mapping[str, object]) -> Iterator[list[str]]:
    batch, size = [], 0
    for name in names:
        batch.append(name)
        size += listing.files[name][0]
        if len(batch) == _BATCH_FILES or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
