"""Files that a camera writes for one photo: a Live Photo's clip, and the RAW file beside a JPEG.

A shared name is not enough, since cameras reuse their numbers and films have posters. The two files must
also have been taken at the same moment or, where their dates leave that open, show the same picture.
"""

import io
import re
from collections import defaultdict
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np

from acp_retrieval.features.decoding.formats import RAW_SUFFIXES, MediaError, suffix_of
from acp_retrieval.features.decoding.pieces import Piece, Probe
from acp_retrieval.features.decoding.pool import thumbnail, usable_cores
from acp_retrieval.pipeline.catalogue.file_table import PAIRS, FileRecord
from acp_retrieval.pipeline.catalogue.files import DomainFiles

_STILLS = frozenset({".heic", ".heif", ".hif", ".jpg", ".jpeg"})
_CLIPS = frozenset({".mov", ".mp4"})
_LONGEST_CLIP_SECONDS = 6  # they last three, but run on into the next photo's
_SAME_MOMENT_SECONDS = 10
_TIME_ZONES_SECONDS = 14 * 3600 + _SAME_MOMENT_SECONDS  # a clip's time may be in UTC
# What Photos adds to a companion's name, and Google's phones to both.
_ADDED = re.compile(r"(?<=[0-9a-f]{4}-[0-9a-f]{12})_\d$|_hevc$|\.raw-0\d\.(?:mp\.)?(?:cover|original)$")

_SIDE = 12  # pixels; so few that a shaking hand moves the picture by less than one
_LEAST_SIMILARITY = 0.8


def find_companions(files: DomainFiles, among: Container[str] | None = None) -> dict[str, str]:
    """For each file that belongs to a photo, that photo. `among` limits the files that are looked at."""
    namesakes = [pair for pair in _namesakes(files) if among is None or all(name in among for name in pair)]
    read = files.records(list({name for pair in namesakes for name in pair}))
    records = {name: record for name, record in read.items() if isinstance(record, FileRecord)}
    pairs = {
        (name, photo): _seconds_apart(records[name], records[photo])
        for name, photo in namesakes
        if name in records and photo in records
    }
    pairs = {pair: apart for pair, apart in pairs.items() if apart is None or apart <= _TIME_ZONES_SECONDS}
    probes = files.probes({name: records[name] for name, _ in pairs if suffix_of(name) in _CLIPS})
    short = {
        name
        for name, probe in probes.items()
        if isinstance(probe, Probe) and (probe.duration or 0) <= _LONGEST_CLIP_SECONDS
    }
    likely = [pair for pair in pairs if pair[0] in short or suffix_of(pair[0]) in RAW_SUFFIXES]
    doubtful = [pair for pair in likely if (apart := pairs[pair]) is None or apart > _SAME_MOMENT_SECONDS]
    unlike = _unlike(files, records, doubtful)
    return dict(pair for pair in reversed(likely) if pair not in unlike)


def _namesakes(files: DomainFiles) -> list[tuple[str, str]]:
    """Each RAW file or clip with each photo that has its name."""
    candidates = defaultdict(list)
    for name in files.with_suffix(RAW_SUFFIXES | _CLIPS):
        candidates[_stem(name)].append(name)
    photos = sorted(files.with_suffix(_STILLS)) if candidates else ()
    return [(name, photo) for photo in photos for name in candidates.get(_stem(photo), ())]


def _stem(name: str) -> str:
    return _ADDED.sub("", name.rpartition(".")[0].lower())


def _seconds_apart(one: FileRecord, other: FileRecord) -> float | None:
    """By the clocks that the files state, whatever their zones. None unless both state one."""
    if not (one.taken and other.taken):
        return None
    first, second = (datetime.fromisoformat(record.date.removesuffix("Z")) for record in (one, other))
    return abs((first - second).total_seconds())


def _unlike(
    files: DomainFiles, records: dict[str, FileRecord], pairs: list[tuple[str, str]]
) -> set[tuple[str, str]]:
    """The pairs that do not show the same picture. The file table keeps each answer."""

    def pixels(name: str) -> np.ndarray | None:
        from PIL import Image

        collection, file = files.locate(name)
        try:
            jpeg = thumbnail(
                Piece(files.listings[collection].file(file), suffix_of(name) in _CLIPS), 8 * _SIDE
            )
        except MediaError:
            return None
        return np.asarray(Image.open(io.BytesIO(jpeg)).resize((_SIDE, _SIDE), Image.Resampling.BOX)) / 255

    def alike(pair: tuple[str, str]) -> bool | None:
        own, photo = map(pixels, pair)
        if own is None or photo is None:
            return None
        return _similarity(own, photo) >= _LEAST_SIMILARITY

    table = files.scanner.table
    keys = {pair: records[pair[0]].content + records[pair[1]].content for pair in pairs}
    unknown = [pair for pair in pairs if keys[pair] not in table.answers(PAIRS)]
    with ThreadPoolExecutor(usable_cores()) as threads:
        for pair, answer in zip(unknown, threads.map(alike, unknown), strict=True):
            table.put_answer(PAIRS, keys[pair], answer)
    # A RAW file that cannot be decoded, as a new camera's, could not be an item of its own anyway.
    return {
        pair for pair in pairs if not table.answers(PAIRS).get(keys[pair], suffix_of(pair[0]) in RAW_SUFFIXES)
    }


def _similarity(one: np.ndarray, other: np.ndarray) -> float:
    """SSIM (Wang et al., 2004) of two small pictures with values from 0 to 1, taken as one window."""
    (variance, covariance), (_, other_variance) = np.cov(one.ravel(), other.ravel())
    brightness = (2 * one.mean() * other.mean() + 1e-4) / (one.mean() ** 2 + other.mean() ** 2 + 1e-4)
    return float(brightness * (2 * covariance + 9e-4) / (variance + other_variance + 9e-4))
