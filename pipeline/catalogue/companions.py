"""Files that a camera writes for one photo: a Live Photo's clip, and the RAW beside a JPEG."""

import re
from collections import defaultdict
from datetime import datetime, timedelta

from acp_retrieval.features.decoding.formats import RAW_SUFFIXES
from acp_retrieval.features.decoding.pieces import Probe
from acp_retrieval.pipeline.catalogue.files.listing import suffix, with_suffix
from acp_retrieval.pipeline.catalogue.files.media import Media
from acp_retrieval.pipeline.catalogue.files.records import Record

_STILLS = (".heic", ".heif", ".hif", ".jpg", ".jpeg")
_CLIPS = (".mov", ".mp4")
_LONGEST_CLIP_SECONDS = 6  # they last three, but run on into the next photo's
_TIME_ZONES = timedelta(hours=27)  # a clip's time may be in UTC
_CAMERA_NAME = re.compile(r"(?:^|/)(?:mv)?img_[^/]*$|\.hei[cf]$", re.IGNORECASE)
# What Photos adds to a companion's name, and Google's phones to both.
_ADDED = re.compile(r"(?<=[0-9a-f]{4}-[0-9a-f]{12})_\d$|_hevc$|\.raw-0\d\.(?:mp\.)?(?:cover|original)$")


def find_companions(media: Media, names: list[str]) -> dict[str, str]:
    """For each file that belongs to a photo among `names`, that photo."""
    candidates = with_suffix(names, RAW_SUFFIXES.union(_CLIPS))
    if not candidates:
        return {}
    stems, stills = set(map(_stem, candidates)), defaultdict(list)
    for name in with_suffix(names, _STILLS):
        if (stem := _stem(name)) in stems and _has_bytes(media, name):
            stills[stem].append(name)
    photos = {name: stills[stem][0] for name in candidates if (stem := _stem(name)) in stills}
    clips = {name: photo for name, photo in photos.items() if suffix(name) in _CLIPS}
    live = _live(media, clips)
    return {name: photo for name, photo in photos.items() if name in live or name not in clips}


def _stem(name: str) -> str:
    return _ADDED.sub("", name.rpartition(".")[0].lower())


def _has_bytes(media: Media, name: str) -> bool:
    return name in media.offline or (name in media.stamps and media.stamps[name][0] > 0)


def _live(media: Media, clips: dict[str, str]) -> set[str]:
    """A film beside its poster, or a number that a camera has used twice, is no Live Photo."""
    records = {
        name: record
        for name, record in media.records(list({**clips, **dict.fromkeys(clips.values())})).items()
        if isinstance(record, Record)
    }
    likely = {
        clip: records[clip]
        for clip, photo in clips.items()
        if clip in records and photo in records and _taken_together(records[clip], records[photo])
        if suffix(clip) == ".mov" or records[photo].taken or _CAMERA_NAME.search(photo)
    }
    return {
        clip
        for clip, probe in media.probes(likely).items()
        if isinstance(probe, Probe) and (probe.duration or 0) <= _LONGEST_CLIP_SECONDS
    }


def _taken_together(one: Record, other: Record) -> bool:
    if not (one.taken and other.taken):
        return True
    return (
        abs(datetime.fromisoformat(one.taken[:19]) - datetime.fromisoformat(other.taken[:19])) <= _TIME_ZONES
    )
