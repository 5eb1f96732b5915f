"""Each visual keel's label: words from the user's captions, then from texts near it, or else a file."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import orjson

from acp_retrieval.features.files import file_digest
from acp_retrieval.pipeline.engine.workdir import STAGES, write_record
from acp_retrieval.pipeline.groups.members import keel_members
from acp_retrieval.pipeline.groups.words import Wording, distinct
from acp_retrieval.pipeline.search.index import KEELS, Index
from acp_retrieval.pipeline.teaching.captions import TargetCaptions

STAGE = "group-labels"
_NAMING_ITEMS = 50

Words = dict[int, list[str]]  # by keel


@dataclass(frozen=True)
class Group:
    keel: int
    label: str
    rows: np.ndarray  # (n,) of the index, nearest to the keel first

    @property
    def number(self) -> str:
        """Text keels are numbered T0, T1 and so on."""
        return f"V{self.keel}"


def visual_groups(workdir: Path, index: Index, captions: TargetCaptions | None = None) -> dict[int, Group]:
    """By keel, largest first."""
    own, near = _own_words(index, captions) if captions else {}, _near_words(workdir, index)
    groups = {}
    for keel, rows in keel_members(index.keels, index.keel_cosines).items():
        words = distinct([*own.get(keel, ()), *near.get(keel, ())])
        groups[keel] = Group(keel, ", ".join(words) or _from_files(index, rows), rows)
    return groups


def words_file(workdir: Path) -> Path:
    return workdir / STAGES / STAGE / "current.json"


def publish_words(workdir: Path, index: Index, words: Words) -> dict[Path, str]:
    """They hold for any index with the same keels, so `acp index` keeps them. Gives the file's checksum."""
    record = {"keels": index.output.checksums[KEELS], "words": list(words.items())}
    path = words_file(workdir)
    write_record(path, orjson.dumps(record))
    return {path: file_digest(path)} if path.is_file() else {}


def _near_words(workdir: Path, index: Index) -> Words:
    with suppress(OSError, ValueError, KeyError, TypeError):  # the next run writes it again
        record = orjson.loads(words_file(workdir).read_bytes())
        if record["keels"] == index.output.checksums[KEELS]:
            return dict(record["words"])
    return {}


def _own_words(index: Index, captions: TargetCaptions) -> Words:
    weights: dict[int, dict[int, float]] = defaultdict(dict)
    for number, rows in enumerate(captions.rows):
        for row in rows:
            weights[int(index.keels[row])][number] = max(float(index.keel_cosines[row]), 0)
    wording = Wording(captions.texts)
    return {keel: wording.telling(own) for keel, own in weights.items()}


def _from_files(index: Index, rows: np.ndarray) -> str:
    """The most typical file, with its folder if most of the group is there."""
    paths = [PurePosixPath(index.item(row).whole) for row in rows[:_NAMING_ITEMS]]
    folder, count = Counter(path.parent.name for path in paths).most_common(1)[0]
    return f"{folder}, like {paths[0].name}" if folder and 2 * count > len(paths) else f"like {paths[0].name}"
