"""The target's items grouped by their nearest visual keel, and a few words to label each group."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from statistics import fmean

import numpy as np
import orjson

from acp_retrieval.features.files import file_digest
from acp_retrieval.pipeline.engine.workdir import STAGES, write_record
from acp_retrieval.pipeline.search.index import KEELS, Index
from acp_retrieval.pipeline.teaching import TargetCaptions

_WORDS = """
    portrait selfie baby children family couple crowd man woman faces hands
    wedding birthday party christmas concert parade graduation meeting interview speech dancing singing
    cooking shopping camping hiking fishing fireworks
    football basketball baseball tennis golf skiing surfing skateboarding swimming running cycling climbing
    wrestling gym stadium playground
    dog cat horse cattle sheep bird fish insect elephant giraffe zebra bear monkey reptile wildlife
    flowers trees plants forest grass garden park farmland desert scrubland mountains rocks beach sea river
    lake waterfall underwater snow rain clouds sunset night space fire
    city street houses buildings church castle ruins bridge tower harbour airport railway highway
    intersection parking factory construction market restaurant museum statue aerial
    kitchen bedroom bathroom office classroom furniture
    car truck bus train motorcycle bicycle airplane boat
    meal pizza sandwich cake fruit vegetables drinks
    clothes shoes jewellery makeup toys books tools machinery computer phone television guitar piano clock
    umbrella kite signs flags
    document receipt handwriting screenshot chart map logo symbols drawing painting cartoon videogame news
    pattern microscopy x-ray
"""
VOCABULARY = _WORDS.split()

LABEL_WORDS = 3
_LEAST_SHARE = 0.4  # of the best word's score, which another needs to stand beside it
_LONE_WORD = 0.1  # the weight of a word that no second text bears out
_STEM_LETTERS = 4
_WORD = re.compile(r"[^\W\d_][^\s!-,./:-@\[-`{-~’“”、。，]+")
_FILLERS = """
    about above across after against all along also an and another any are around as at away back be been
    behind being below beside between both but by can do does doing down during each few for from front get
    gets has have having he her here him his how if image in inside into is it its large like little look
    looking looks lots made many more near next no not of off on one onto or other others our out outside
    over photo picture piece several she show showing shown shows side small so some someone something that
    the their them then there these they this those three through to together top toward towards two under
    up very video was way we wearing wears were what when where which while who whose with you your
"""
_FILLER_WORDS = frozenset(_FILLERS.split())

STAGE = "group-labels"
_NAMING_ITEMS = 50

Words = dict[int, list[str]]  # by keel


class Wording:
    """Texts as bags of words, in which a word counts for more the fewer texts use it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._words = [_words(text) for text in texts]
        uses = Counter(word for words in self._words for word in words)
        self._rarity = {word: math.log1p(len(self._words) / count) for word, count in uses.items()}

    def telling(self, weights: Mapping[int, float]) -> list[str]:
        """The words that describe the texts whose numbers are in `weights`, best first."""
        uses = defaultdict(list)
        for number, weight in weights.items():
            for word in self._words[number]:
                uses[word].append(weight)
        scores = {word: _support(own) * self._rarity[word] for word, own in uses.items()}
        least = _LEAST_SHARE * max(scores.values(), default=0)
        return distinct(sorted((word for word in scores if scores[word] >= least), key=lambda w: -scores[w]))


def distinct(words: Sequence[str]) -> list[str]:
    """The first few of `words`, without a second form of one, such as "dogs" after "dog"."""
    kept: list[str] = []
    for word in words:
        if len(kept) < LABEL_WORDS and not any(_same_stem(word, other) for other in kept):
            kept.append(word)
    return kept


def _support(weights: list[float]) -> float:
    """About the sum of the weights of the texts that use a word, less that of one."""
    return fmean(weights) * (len(weights) - 1 + _LONE_WORD)


def _words(text: str) -> list[str]:
    return [word for word in dict.fromkeys(_WORD.findall(text.lower())) if word not in _FILLER_WORDS]


def _same_stem(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    return long == f"{short}s" or long[:_STEM_LETTERS] == short[:_STEM_LETTERS]


def keel_members(keels: np.ndarray, cosines: np.ndarray) -> dict[int, np.ndarray]:
    """Each keel's rows, nearest first, given every row's keel (N,) and cosine (N,). Largest keel first."""
    sizes = np.bincount(keels)
    rows = np.split(np.lexsort((-cosines, keels)), np.cumsum(sizes)[:-1])
    return {int(keel): rows[keel] for keel in np.argsort(-sizes, kind="stable") if sizes[keel]}


@dataclass(frozen=True)
class Group:
    keel: int
    label: str
    rows: np.ndarray  # (n,) of the index, nearest to the keel first

    @property
    def number(self) -> str:
        """The group's name in the report: V0, V1 and so on, where text keels have T0 and T1."""
        return f"V{self.keel}"


def visual_groups(workdir: Path, index: Index, captions: TargetCaptions | None = None) -> dict[int, Group]:
    """The labelled groups by keel, largest first."""
    own, near = _own_words(index, captions) if captions else {}, _near_words(workdir, index)
    groups = {}
    for keel, rows in keel_members(index.keels, index.keel_cosines).items():
        words = distinct([*own.get(keel, ()), *near.get(keel, ())])
        groups[keel] = Group(keel, ", ".join(words) or _from_files(index, rows), rows)
    return groups


def words_file(workdir: Path) -> Path:
    return workdir / STAGES / STAGE / "current.json"


def publish_words(workdir: Path, index: Index, words: Words) -> dict[Path, str]:
    """Save each keel's words for any index that has the same keels. Return the file's checksum."""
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
    """A label from the name of the most typical file, with its folder if most of the group is there."""
    paths = [PurePosixPath(index.item(row).whole) for row in rows[:_NAMING_ITEMS]]
    folder, count = Counter(path.parent.name for path in paths).most_common(1)[0]
    return f"{folder}, like {paths[0].name}" if folder and 2 * count > len(paths) else f"like {paths[0].name}"
