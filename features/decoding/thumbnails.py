"""Small pictures of items, for the search page and the report."""

import threading
from dataclasses import replace

from acp_retrieval.features.decoding.formats import MediaError
from acp_retrieval.features.decoding.pieces import Failure, Piece
from acp_retrieval.features.decoding.pool import run_jobs, usable_cores

_slots = threading.Semaphore(min(usable_cores(), 8))  # a page asks for dozens at once


def thumbnail(piece: Piece, size: int, time: float | None = None) -> bytes:
    """An upright JPEG of at most `size` pixels a side. A video is shown at `time`, or else mid-piece."""
    if piece.video and time is not None:
        piece = replace(piece, start=time, end=time)
    with _slots:
        result, *_ = run_jobs([("thumbnail", (piece.absolute(), size))], processes=1)
    if isinstance(result, Failure):
        raise MediaError(result.reason)
    return result
