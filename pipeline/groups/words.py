"""The few words that best tell some texts from the rest."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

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
