"""What to decode, which moments of a video to sample, and what a decoder sends back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from acp_retrieval.features.files import MediaFile

if TYPE_CHECKING:
    import numpy as np


Progress = Callable[[], None]  # a decoder calls it often, to show that it is not hung


DEFAULT_FPS = 1.0
SECONDS_PER_FRAME = 1.9  # at the default rate, longer videos are thinned to this

SHORTEST_SHOT = 2.0  # seconds; by default no shot of this length falls between two frames
FEW_FRAMES = 8  # up to this many, a video is sampled at the full rate
MOST_FRAMES = 3600  # bounds the time and memory of a video or window, however high `fps` is

_SECONDS_PER_CLIP = 3
_FEW_CLIPS = 3
_SECONDS_PER_LATER_CLIP = 5
_CLIP_FPS = 30


@dataclass(frozen=True)
class Sampling:
    """What the image experts see: `fps` frames a second, `max_frames` at most, and a picture's `crops`."""

    fps: float = DEFAULT_FPS
    max_frames: int | None = None  # None leaves the limit to `timing.frame_count`
    crops: bool = False

    def identity(self) -> tuple[object, ...]:
        """The part of a video's row key that stands for its frames. Equal identities mean equal frames."""
        # Stores hold thinned frames under (fps, None) at every rate, so a rate that is denser than the
        # thinning needs another key.
        dense = self.fps != DEFAULT_FPS and self.fps * SECONDS_PER_FRAME > 1
        return self.fps, self.max_frames or ("unthinned" if dense else None)


@dataclass(frozen=True)
class Piece:
    """An image, a video, or the part of a video between two times, in seconds from its first frame."""

    file: MediaFile
    video: bool
    start: float | None = None
    end: float | None = None


class Done:
    """Follows the last result of a job that succeeded."""


@dataclass(frozen=True)
class Failure:
    """Why a piece gave no result. It is `transient` when the cause was not in the file."""

    reason: str
    transient: bool


@dataclass(frozen=True)
class Probe:
    """Whether a file is a video, and if so its length in seconds."""

    video: bool
    duration: float | None


@dataclass(frozen=True)
class View:
    """How a network wants its pixels: resized, then cropped about the centre."""

    resize: int | tuple[int, int]  # the short side, or (height, width) whatever the picture's shape
    crop: tuple[int, int]  # (height, width)
    interpolation: str
    clip_frames: int = 0  # consecutive frames per input; 0 for single pictures
    round_down: bool = False  # an odd margin, as transformers does; torchvision rounds to even
    whole: bool = False  # the network takes every picture as it was decoded

    def geometry(self, height: int, width: int) -> tuple[int, int, int, int]:
        """For a picture of this size: its height and width once resized, and the crop's top and left."""
        if isinstance(self.resize, int):
            short = min(height, width)
            height, width = self.resize * height // short, self.resize * width // short
        else:
            height, width = self.resize
        whole = int if self.round_down else round
        return height, width, whole((height - self.crop[0]) / 2), whole((width - self.crop[1]) / 2)


WHOLE_PICTURE = View(0, (0, 0), "none", whole=True)


class Input(NamedTuple):
    """One picture, frame or clip, cut to a network's view."""

    view: View
    pixels: np.ndarray  # uint8 (height, width, 3), or (frames, height, width, 3) for a clip
    time: float | None = None  # None for a picture or a crop of it
    weight: int = 1  # in the piece's mean: the sampled frames that it stands for, or 0 for a crop


def frame_count(seconds: float, sampling: Sampling) -> int:
    """How many frames are sampled from a video or window of this length."""
    limit = FEW_FRAMES if sampling.fps == DEFAULT_FPS else MOST_FRAMES
    most = sampling.max_frames or max(limit, math.ceil(seconds / SECONDS_PER_FRAME))
    return max(1, round(min(most, seconds * sampling.fps)))


def frame_times(start: float, end: float, sampling: Sampling) -> list[float]:
    """The times of the sampled frames, which are the middles of equal parts of the span."""
    return _middles(start, end, frame_count(end - start, sampling))


def frame_slack(part: float) -> float:
    """How far a frame may move from the middle of its part, which is `part` seconds long.

    It stays within the part. Where the parts are short enough to miss no shot, it also stays within half
    a shot of both ends, so that no gap opens to the next frame, even if that belongs to another window.
    """
    return (min(part, SHORTEST_SHOT - part) if part <= SHORTEST_SHOT else part) / 2


def clip_times(start: float, end: float, frames: int, fps: float) -> list[list[float]]:
    """Clips of consecutive frames, spread over the span and not overlapping.

    Fast footage is thinned to about 30 frames a second. A span shorter than a clip repeats its last frame.
    """
    step = max(1, round(fps / _CLIP_FPS))
    first = round(start * fps)
    last = max(first, round(end * fps) - 1)
    length = frames * step
    most = max(_FEW_CLIPS, round((end - start) / _SECONDS_PER_LATER_CLIP))
    wanted = min(most, round((end - start) / _SECONDS_PER_CLIP))
    count = max(1, min(wanted, (last + 1 - first) // length))
    openings = [max(first, int(middle - length / 2)) for middle in _middles(first, last + 1, count)]
    return [[(min(opening + i * step, last) + 0.5) / fps for i in range(frames)] for opening in openings]


def _middles(start: float, end: float, count: int) -> list[float]:
    return [start + (end - start) * (i + 0.5) / count for i in range(count)]
