"""The report's thumbnails: each made once, the most telling first, within a fixed time."""

import base64
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from acp_retrieval.features.decoding.formats import MediaError
from acp_retrieval.features.decoding.pieces import Piece
from acp_retrieval.features.decoding.pool import stop_idle_decoders, usable_cores
from acp_retrieval.features.decoding.thumbnails import thumbnail
from acp_retrieval.pipeline.search.index import Index

SIDE = 112
SECONDS = 8.0


class Thumbnails:
    """Hands out a number for each row to be shown. `render` then gives the picture for each number."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._numbers: dict[int, int] = {}
        self._places: dict[int, int] = {}  # how early in any strip each number comes

    def strip(self, rows: Iterable[int]) -> list[int]:
        numbers = [self._numbers.setdefault(int(row), len(self._numbers)) for row in rows]
        for place, number in enumerate(numbers):
            self._places[number] = min(place, self._places.get(number, place))
        return numbers

    def render(self) -> list[dict[str, Any]]:
        """Each number's `id` and `src`, which is None where no picture could be made in time."""
        items = [self._index.item(row) for row in self._numbers]
        pool, jobs = ThreadPoolExecutor(usable_cores()), {}
        try:
            for number in sorted(self._places, key=self._places.__getitem__):
                if items[number].file:
                    jobs[number] = pool.submit(_data_url, items[number].piece(self._index.collections))
            wait(jobs.values(), SECONDS)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            stop_idle_decoders()
        made = {number: job.result() for number, job in jobs.items() if job.done() and not job.cancelled()}
        return [{"id": item.id, "src": made.get(number)} for number, item in enumerate(items)]


def _data_url(piece: Piece) -> str | None:
    with suppress(MediaError, OSError, RuntimeError):  # the last two: no decoder process could start
        return "data:image/jpeg;base64," + base64.b64encode(thumbnail(piece, SIDE)).decode()
    return None
