"""Which moments of a video the experts see."""

from acp_retrieval.features.decoding.pieces import Sampling

_SECONDS_PER_CLIP = 3
_MAX_CLIPS = 3
_CLIP_FPS = 30


def frame_times(start: float, end: float, sampling: Sampling) -> list[float]:
    """The middles of equal parts of the span."""
    count = max(1, min(sampling.max_frames, round((end - start) * sampling.fps)))
    return _middles(start, end, count)


def clip_times(start: float, end: float, frames: int, fps: float) -> list[list[float]]:
    """Clips of consecutive frames, spread over the span and not overlapping.

    Fast footage is thinned to about 30 frames a second. A span shorter than a clip repeats its last frame.
    """
    step = max(1, round(fps / _CLIP_FPS))
    first = round(start * fps)
    last = max(first, round(end * fps) - 1)
    length = frames * step
    wanted = min(_MAX_CLIPS, round((end - start) / _SECONDS_PER_CLIP))
    count = max(1, min(wanted, (last + 1 - first) // length))
    openings = [max(first, int(middle - length / 2)) for middle in _middles(first, last + 1, count)]
    return [[(min(opening + i * step, last) + 0.5) / fps for i in range(frames)] for opening in openings]


def _middles(start: float, end: float, count: int) -> list[float]:
    return [start + (end - start) * (i + 0.5) / count for i in range(count)]
