import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from acp_retrieval.models.keels import Keels
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.collections.folder import Folder
from acp_retrieval.pipeline.groups import keel_members
from acp_retrieval.pipeline.report import exhibits
from acp_retrieval.pipeline.report.exhibits import curves, nearest_captions


def test_members_come_nearest_first_and_largest_keel_first():
    members = keel_members(np.array([0, 3, 3, 0, 3]), np.array([0.1, 0.5, 0.9, 0.2, 0.7]))
    assert [(keel, rows.tolist()) for keel, rows in members.items()] == [(3, [2, 4, 1]), (0, [3, 0])]


def test_a_text_keel_lists_distinct_captions_nearest_first():
    keels = Keels(np.zeros(2, np.float32), np.eye(2, dtype=np.float32))
    vectors = np.array([[1, 0.5], [1, 0], [1, 0], [0, 1]], np.float32)
    assert nearest_captions(keels, ["cat", "dog", "dog", "boat"], vectors) == [
        {"number": "T0", "label": "dog", "share": 0.75, "captions": ["dog", "cat"]},
        {"number": "T1", "label": "boat", "share": 0.25, "captions": ["boat"]},
    ]


def test_curves_are_bounded_and_skip_what_cannot_be_drawn():
    history = {"long": [[step, -step] for step in range(10_000)], "one": [[1, 2], [2, None]], "none": []}
    long, one = curves(history)
    assert (len(long["points"]), long["steps"], long["final"]) == (200, [0, 9999], -9999)
    assert (long["points"][0], long["points"][-1]) == ([0, 1], [1, 0])
    assert one["points"] == [[0.5, 0.5]]


def test_when_time_runs_out_every_strip_has_its_first_picture(monkeypatch):
    released = threading.Event()

    def thumbnail(piece, size):
        if not piece.file.name.endswith("first"):
            released.wait(60)
        return b"jpeg"

    monkeypatch.setattr(exhibits, "thumbnail", thumbnail)
    monkeypatch.setattr(exhibits, "SECONDS", 1)
    names = [f"{strip}-{place}" for strip in range(100) for place in ("first", "last")]
    index = SimpleNamespace(
        item=lambda row: Item(names[row], names[row], "", False), collections={"": Folder(Path())}
    )
    pictures = exhibits.ThumbnailStrips(index)
    for row in range(0, len(names), 2):
        pictures.strip([row, row + 1])
    rendered = pictures.render()
    released.set()
    assert [bool(picture["src"]) for picture in rendered] == [True, False] * 100
