"""The work that a decoder process can be asked to do. Each job yields its results."""

import io
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from acp_retrieval.features.decoding.formats import MediaError
from acp_retrieval.features.decoding.moving.opening import Footage, moves, open_footage
from acp_retrieval.features.decoding.pictures import read_picture, render
from acp_retrieval.features.decoding.pieces import Input, Piece, Probe, Sampling, View
from acp_retrieval.features.decoding.selection import DistinctFrames, crops
from acp_retrieval.features.decoding.stills.earlier import was_misread
from acp_retrieval.features.decoding.timing import clip_times, frame_slack, frame_times

Progress = Callable[[], None]  # called often, to show that the job is not hung


def probe(progress: Progress, path: str) -> Iterator[Probe]:
    _check_not_empty(path)
    if not moves(path):
        yield Probe(video=False, duration=None)
        return
    with closing(open_footage(path, progress)) as video:
        yield Probe(video=True, duration=video.duration)


def origin(progress: Progress, path: str) -> Iterator[float]:
    with closing(open_footage(path, progress)) as video:
        yield video.origin


def misread(progress: Progress, path: str) -> Iterator[bool]:
    yield was_misread(path)


def inputs(progress: Progress, piece: Piece, views: Sequence[View], sampling: Sampling) -> Iterator[Input]:
    """Every network input of a piece. Those of one view come in order of time."""
    _check_not_empty(piece.file.path)
    stills = [view for view in views if not view.clip_frames]
    if not piece.video:
        picture = read_picture(piece.file.path)
        yield from (Input(view, render(picture, view)) for view in stills)
        for crop in crops(picture) if sampling.crops else ():
            yield from (Input(view, render(crop, view), weight=0) for view in stills)
        return
    with closing(open_footage(piece.file.path, progress)) as video:
        start, end = _span(piece, video.duration)
        times = frame_times(start, end, sampling) if stills else []
        times = [video.cheapest_time(time, frame_slack((end - start) / len(times))) for time in times]
        wanted = [(time, view) for time in times for view in stills]
        for view in views:
            if view.clip_frames:
                clips = clip_times(start, end, view.clip_frames, video.fps)
                wanted += [(time, view) for clip in clips for time in clip]
        yield from _render_all(video, wanted)


def _render_all(video: Footage, wanted: Sequence[tuple[float, View]]) -> Iterator[Input]:
    views_at = defaultdict(list)
    for time, view in wanted:
        views_at[time].append(view)
    times = sorted(views_at)
    frames = DistinctFrames()
    clips = defaultdict(list)
    for time, picture in zip(times, video.pictures(times), strict=True):
        if stills := [view for view in dict.fromkeys(views_at[time]) if not view.clip_frames]:
            yield from frames.add(time, picture, stills)
        for view in (view for view in views_at[time] if view.clip_frames):
            clips[view].append((time, render(picture, view)))
            if len(clips[view]) == view.clip_frames:
                shown, pixels = zip(*clips.pop(view), strict=True)
                yield Input(view, np.stack(pixels), shown[len(shown) // 2])
    yield from frames.finish()


def thumbnail(progress: Progress, piece: Piece, size: int) -> Iterator[bytes]:
    _check_not_empty(piece.file.path)
    if piece.video:
        with closing(open_footage(piece.file.path, progress)) as video:
            (picture,) = video.pictures([sum(_span(piece, video.duration)) / 2])
    else:
        picture = read_picture(piece.file.path)
    picture.thumbnail((size, size))
    picture.info.clear()  # the source's comments and colour profile do not belong in a thumbnail
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=82)
    yield jpeg.getvalue()


def _check_not_empty(path: str) -> None:
    status = Path(path).stat()
    if stat.S_ISREG(status.st_mode) and not status.st_size:
        raise MediaError("the file is empty")


def _span(piece: Piece, duration: float) -> tuple[float, float]:
    start = max(piece.start or 0, 0)
    if start >= duration:
        raise MediaError(f"the segment starts at {start:g} s, but the video ends at {duration:g} s")
    return start, duration if piece.end is None else max(start, min(piece.end, duration))
