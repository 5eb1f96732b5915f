"""Cutting videos into items: fixed windows in the target, and timed sentences in the source."""

import math
from itertools import pairwise

from acp_retrieval.pipeline.captions.entries import Span

LONG_VIDEO_SECONDS = 60
DEFAULT_WINDOW_SECONDS = 10
MAX_WINDOWS = 100_000

_SLIVER_SECONDS = 0.5


def windows(duration: float | None, window_seconds: float | None) -> list[Span]:
    """The windows that cover a video, or none if it stays whole. It may return one more than MAX_WINDOWS."""
    if not duration or window_seconds == 0 or (window_seconds is None and duration <= LONG_VIDEO_SECONDS):
        return []
    length = window_seconds or DEFAULT_WINDOW_SECONDS
    # A sliver at the end may hold no frame, so it joins the window before it.
    count = math.ceil(min((duration - min(_SLIVER_SECONDS, length / 4)) / length, MAX_WINDOWS + 1))
    edges = [round(number * length, 3) for number in range(count)] + [round(duration, 3)]
    return list(pairwise(map(float, edges))) if count > 1 else []


def lies_within(span: Span, duration: float | None) -> bool:
    """Whether a sentence's times hold any of the video. Annotators often run a little past the end."""
    return span[0] < min(span[1], duration or math.inf)
