"""Which moments of a video the experts see."""

import math

from acp_retrieval.features.decoding.pieces import DEFAULT_FPS, SECONDS_PER_FRAME, Sampling

SHORTEST_SHOT = 2.0  # seconds; by default no shot of this length falls between two frames
FEW_FRAMES = 8  # up to this many, a video is sampled at the full rate
MOST_FRAMES = 3600  # bounds the time and memory of a video or window, however high `fps` is

_SECONDS_PER_CLIP = 3
_FEW_CLIPS = 3
_SECONDS_PER_LATER_CLIP = 5
_CLIP_FPS = 30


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
