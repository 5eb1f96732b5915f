"""A target as people keep one: dated folders, copies, and videos in which a shape shows only briefly."""

import os
import shutil
from datetime import datetime

from tests.features.media import write_video
from tests.projects import shape

# Each video's scenes, with their lengths in seconds.
VIDEOS = {
    "clips/short.mp4": [("green", "triangle", 3)],
    "clips/joined.mp4": [("blue", "square", 23), ("orange", "circle", 2), ("green", "square", 25)],
    "clips/long.mp4": [("blue", "triangle", 30), ("red", "square", 30), ("blue", "triangle", 10)],
}
COPIES = ("2019/trip/copy.png", "2021/copy.png", "red-circle.png")
DATES = {
    "2019/trip/copy.png": "2019-07-01T12:00",
    "2021/copy.png": "2021-01-01",
    "2021 b/own.jpg": "2021-06-30T23:59",
}


def make_library(project):
    target = project.folder / "target"
    for name in (*VIDEOS, *DATES):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
    for name, scenes in VIDEOS.items():
        frames = [shape(*scene, "gainsboro") for *scene, seconds in scenes for _ in range(2 * seconds)]
        write_video(target / name, frames, fps=2, options={"crf": "5"})
    for name in COPIES[:2]:
        shutil.copy(target / COPIES[2], target / name)
    shape("red", "triangle", "silver").save(target / "2021 b/own.jpg")
    (target / "2021 b/own.NEF").write_bytes(b"never decoded, as its picture is beside it")
    for name, date in DATES.items():
        os.utime(target / name, (datetime.fromisoformat(date).timestamp(),) * 2)
    reindex(project)
    return project


def reindex(project, *overrides, force=()):
    """`acp index`, in this process."""
    from acp_retrieval.pipeline import workflow
    from acp_retrieval.pipeline.engine.host import Host

    with workflow.open_run(project.plan(*overrides), Host(), force, source=False) as run:
        workflow.reindex(run)
