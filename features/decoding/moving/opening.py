"""Choosing the reader for a video or an animation, by its content."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from PIL import Image

from acp_retrieval.features.decoding.formats import Kind, kind_of
from acp_retrieval.features.decoding.moving.animation import Animation, is_animated
from acp_retrieval.features.files import MediaFile

if TYPE_CHECKING:
    from acp_retrieval.features.decoding.moving.clock import Stretch

# What was found out about the latest videos, by path, size and time. Checking and measuring one again for
# each of its windows could mean reading the whole file each time.
_measured: dict[tuple[str, int, int], list["Stretch"]] = {}
_MEASURED_VIDEOS = 64


class Footage(Protocol):
    """Times are seconds from the first frame."""

    duration: float
    fps: float
    origin: float  # the first frame's time on the file's own clock

    def cheapest_time(self, time: float, slack: float) -> float: ...

    def pictures(self, times: Sequence[float]) -> Iterator[Image.Image]: ...

    def close(self) -> None: ...


def moves(path: str) -> bool:
    kind = _kind(path)
    return kind is Kind.VIDEO or (kind is Kind.ANIMATION and is_animated(path))


def open_footage(path: str, progress: Callable[[], None]) -> Footage:
    return _open_video(path, progress) if _kind(path) is Kind.VIDEO else Animation(path, progress)


def _open_video(path: str, progress: Callable[[], None]) -> Footage:
    # A folder of photos need not load FFmpeg.
    from acp_retrieval.features.decoding.moving.clock import stretches
    from acp_retrieval.features.decoding.moving.damage import check_whole
    from acp_retrieval.features.decoding.moving.joined import Joined
    from acp_retrieval.features.decoding.moving.video import Video

    status = Path(path).stat()
    key = (path, status.st_size, status.st_mtime_ns)
    if (found := _measured.pop(key, None)) is None:
        check_whole(path, progress)
        found = stretches(path, progress)
    video = Joined(path, progress, found) if len(found) > 1 else Video(path, progress, found[0])
    _measured[key] = found if len(found) > 1 else [found[0]._replace(duration=video.duration)]
    if len(_measured) > _MEASURED_VIDEOS:
        del _measured[next(iter(_measured))]
    return video


def _kind(path: str) -> Kind:
    with MediaFile(path).open() as file:
        return kind_of(file, path)
