"""What each keel stands for: its nearest target items, or its nearest captions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from acp_retrieval.models.keels import Keels, keel_cosines
from acp_retrieval.pipeline.groups.labels import Group
from acp_retrieval.pipeline.groups.members import keel_members
from acp_retrieval.pipeline.groups.words import Wording
from acp_retrieval.pipeline.report.thumbnails import Thumbnails

MAX_KEELS = 512  # the most that the default counts give
_PICTURES = 800
_STRIP_LENGTHS = (2, 8)
_CAPTIONS_PER_KEEL = 3


def visual_strips(groups: list[Group], thumbnails: Thumbnails) -> list[dict[str, Any]]:
    """The more keels there are, the shorter their strips."""
    length = np.clip(_PICTURES // len(groups), *_STRIP_LENGTHS)
    return [
        {
            "number": group.number,
            "label": group.label,
            "size": len(group.rows),
            "strip": thumbnails.strip(group.rows[:length]),
        }
        for group in groups
    ]


def nearest_captions(keels: Keels, captions: Sequence[str], vectors: np.ndarray) -> list[dict[str, Any]]:
    """Each text keel's share of `captions`, whose features are `vectors` (C, L), and its nearest few."""
    cosines = keel_cosines(keels, vectors)
    members = keel_members(cosines.argmax(axis=1), cosines.max(axis=1))
    wording = Wording(captions)
    return [
        {
            "number": f"T{keel}",
            "label": ", ".join(wording.telling(dict.fromkeys(rows.tolist(), 1))),
            "share": len(rows) / len(captions),
            "captions": list(dict.fromkeys(captions[row] for row in rows))[:_CAPTIONS_PER_KEEL],
        }
        for keel, rows in list(members.items())[:MAX_KEELS]
    ]
