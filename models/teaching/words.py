"""Which captions a query names outright. This needs no text model, so it works for words that none knows.

Plurals, possessives and framing such as "photos of" make no difference. Only `language_of` and `index_words`
read wordfreq's lists, so a query never waits for them.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import takewhile
from typing import Any

from acp_retrieval.models.teaching import cjk
from acp_retrieval.models.teaching.word_forms import (
    CJK,
    FRAMING,
    UNSPACED,
    content_words,
    plain,
    split_words,
    stem,
    zipf,
)

TERM_WORDS = 4

# Word frequencies on the Zipf scale, where 3 is once in a million words and 6 once in a thousand.
FILLER_FROM = 6.3
# A word is a name if it is rarer than this. The less its capital can be explained, the commoner it may be.
UNCAPITALISED, STARTS_A_CAPTION, STARTS_SEVERAL, CAPITALISED_WITHIN = 2.2, 3.0, 4.0, 5.0
_PLAINLY_ENGLISH = 2.0  # saves reading the other languages' lists

_SENTENCE_END = re.compile(r"[.!?:\"“]")
_SEPARATOR = re.compile(r"[\s_]+|(?<=\w)\s*[-‐–]+\s*(?=\w)")
# A space beside a script that needs none, or between a digit and a letter.
_OPTIONAL_SPACE = re.compile(rf" (?=[{UNSPACED}])|(?<=[{UNSPACED}]) |(?<=\d) (?=\D)|(?<=\D) (?=\d)")

_NAMES_INFLECT = {"cs", "de", "el", "fi", "hu", "lt", "pl", "ru", "sh", "tr"}


def term_key(text: str) -> str:
    """Return a key that is equal for two spellings of one term, such as "Car-park." and "car park"."""
    spaced = _SEPARATOR.sub(" ", unicodedata.normalize("NFKC", text).casefold()).strip()
    return _OPTIONAL_SPACE.sub("", spaced.rstrip(" .,;:!?。、") or spaced)


def is_term(text: str) -> bool:
    """Return whether a caption is short enough to be a term. Without spaces, two characters are a word."""
    unspaced = re.findall(f"[{UNSPACED}]", text)
    spaced = [part for part in re.split(rf"[\s{UNSPACED}]", text) if split_words(part)]
    return 0 < len(spaced) + len(unspaced) / 2 <= TERM_WORDS


@dataclass(frozen=True)
class WordIndex:
    """The words of some numbered texts. Each word is stored under its key, which is usually its stem."""

    captions: dict[str, list[int]]
    """The texts that have each word as a content word, which is neither filler nor framing."""
    names: frozenset[str]
    """Keys of `captions`. A name in a script without spaces is whole here, and in pairs there."""
    fillers: frozenset[str]
    """The commonest words of the texts' language."""
    language: str = "en"
    framed: dict[str, list[int]] = field(default_factory=dict)
    """The texts that have each word only as framing."""
    unstemmed: frozenset[str] = frozenset()
    """The words that are their own keys, such as "Lucas", which is not the plural of "Luca"."""
    titles: frozenset[int] = frozenset()
    """The texts that are only a few words with capitals, such as "Max"."""

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("language", "captions", "framed")} | {
            name: sorted(getattr(self, name)) for name in ("fillers", "names", "unstemmed", "titles")
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> WordIndex:
        fields: dict[str, Any] = {
            name: frozenset(value) if isinstance(value, list) else value for name, value in stored.items()
        }
        return cls(**fields)

    def named(self, query: str) -> tuple[list[int], bool]:
        """Return the texts with all the words of `query`, or else most of its names; and if it has any."""
        keys = {word: self._key(word) for word in content_words(query, self.fillers)}
        words = set(keys.values())
        names = words & self.names | self._in_titles({key for word, key in keys.items() if word[0].isupper()})
        names.update(pair for pairs in self._unspaced_names if pairs <= words for pair in pairs)
        counts = self._counts(words)
        counts.update(text for word in words for text in self.framed.get(word, ()))
        found = [text for text, count in counts.items() if count == len(words)]
        if names and not found:
            counts = self._counts(names)
            most = max(counts.values(), default=0)
            found = [text for text, count in counts.items() if count == most]
        return sorted(found), bool(names)

    def overlaps(self, query: str) -> dict[int, tuple[float, float]]:
        """Return, for each text with a content word of `query`, the share of each one's words in the other.

        The first is the share of the query's words that the text has, and the second is the reverse. In the
        first a word counts for less the more texts have it, so that a shared template is no match.
        """
        words = set(map(self._key, content_words(query, self.fillers)))
        weights, shared = 0.0, defaultdict[int, float](float)
        for word in sorted(words):
            texts = self.captions.get(word, ())
            weights += (weight := math.log((len(self._sizes) + 1) / max(1, len(texts))))
            for text in texts:
                shared[text] += weight
        return {
            text: (shared[text] / weights, n / self._sizes[text]) for text, n in self._counts(words).items()
        }

    @cached_property
    def _sizes(self) -> Counter[int]:
        return self._counts(self.captions)

    @cached_property
    def _unspaced_names(self) -> list[set[str]]:
        return [set(split_words(name)) for name in self.names if re.match(f"[{UNSPACED}]", name)]

    def _counts(self, words: Iterable[str]) -> Counter[int]:
        return Counter(text for word in words for text in self.captions.get(word, ()))

    def _in_titles(self, words: set[str]) -> set[str]:
        """Return those of `words` that together make up a whole title."""
        counts = self._counts(words)
        whole = {text for text in self.titles.intersection(counts) if counts[text] == self._sizes[text]}
        return {word for word in words if not whole.isdisjoint(self.captions.get(word, ()))}

    def _key(self, word: str) -> str:
        spelling = plain(word)
        if spelling in self.unstemmed:
            return spelling
        if CJK.match(spelling):
            return next((form for form in cjk.without_particles(spelling) if form in self.captions), spelling)
        key = stem(spelling, self.language)
        return spelling if key in self.unstemmed and word[0].isupper() else key


def language_of(texts: Sequence[str]) -> str:
    """Return the language in which the words of `texts` are commonest. A tie goes to English."""
    import wordfreq

    words = Counter(word.casefold() for text in texts for word in split_words(text))
    lists = wordfreq.available_languages("small")

    def familiarity(language: str) -> float:
        """The mean Zipf frequency above 3, where these short lists end. Their bands are 0.01 apart."""
        bands = enumerate(wordfreq.read_cBpack(lists[language]))
        total = sum(words.get(word, 0) * (6 - step / 100) for step, band in bands for word in band)
        return total / max(1, sum(words.values()))

    return "en" if familiarity("en") > _PLAINLY_ENGLISH else max(["en", *sorted(lists)], key=familiarity)


def index_words(texts: Sequence[str], language: str) -> WordIndex:
    """Index `texts`, and judge by rarity and capitals which of their words are names."""
    import wordfreq

    frequencies = wordfreq.get_frequency_dict(language)
    fillers = frozenset(map(plain, takewhile(lambda word: zipf(word, language) >= FILLER_FROM, frequencies)))
    contents = [content_words(text, fillers) for text in texts]
    titles = {n for n, words in enumerate(contents) if is_term(texts[n]) and _all_capitalised(words)}
    spellings: dict[str, list[str]] = defaultdict(list)
    for words in contents:
        for word in dict.fromkeys(words):
            spellings[plain(word)].append(word)
    proper = {plain(word) for text in texts for word in _capitalised_within(text)}

    def is_name(word: str) -> bool:
        if CJK.match(word):
            return False
        if len(word) < 2 or word.isdecimal():
            return len(word) > 2
        forms = {*map(str.casefold, spellings[word]), stem(word, language)}
        frequency = max(zipf(form, language) for form in forms)
        if not _all_capitalised(spellings[word]):
            return frequency < UNCAPITALISED
        if word in proper:
            return frequency < CAPITALISED_WITHIN
        return frequency < (STARTS_SEVERAL if len(spellings[word]) > 1 else STARTS_A_CAPTION)

    names = set(filter(is_name, spellings))
    unstemmed = {word for word in proper & names if _all_capitalised(spellings[word])}
    # Two titles with one stem are more likely two names than a word and its plural.
    alone = {plain(contents[title][0]) for title in titles if len(contents[title]) == 1}
    stems = Counter(stem(word, language) for word in alone)
    unstemmed.update(word for word in alone if stems[stem(word, language)] > 1)
    if language in _NAMES_INFLECT:
        unstemmed.clear()

    @cache
    def key(word: str) -> str:
        spelling = plain(word)
        if CJK.match(spelling):
            return cjk.korean_noun(spelling)
        return spelling if spelling in unstemmed else stem(spelling, language)

    keyed = [set(map(key, words)) for words in contents]
    said = [{key(word) for word in split_words(text) if plain(word) not in fillers} for text in texts]
    cjk_names = {name for text in set(texts) for name in cjk.names_in(text, language)}
    return WordIndex(
        captions=_inverted(keyed),
        names=frozenset(map(key, names | cjk_names)),
        fillers=fillers,
        language=language,
        framed=_inverted(words - content for words, content in zip(said, keyed, strict=True)),
        unstemmed=frozenset(unstemmed),
        titles=frozenset(titles),
    )


def from_plain_words(
    captions: Mapping[str, Sequence[int]], names: Iterable[str], fillers: Iterable[str]
) -> WordIndex:
    """Convert an index that was stored by plain words and without a language. English plurals are assumed.

    Its Chinese, Japanese and Korean names are dropped, since most of them were ordinary words.
    """
    content: dict[str, set[int]] = defaultdict(set)
    framed: dict[str, set[int]] = defaultdict(set)
    for word, texts in captions.items():
        if word != "s":  # what was left of a possessive
            kind = framed if FRAMING.fullmatch(word) else content
            kind[stem(plain(word), "en")].update(texts)
    return WordIndex(
        captions={word: sorted(texts) for word, texts in content.items()},
        names=frozenset(stem(word, "en") for word in map(plain, names) if not CJK.match(word)),
        fillers=frozenset(map(plain, fillers)),
        framed={word: sorted(texts) for word, texts in framed.items()},
    )


def _inverted(texts: Iterable[set[str]]) -> dict[str, list[int]]:
    numbers = defaultdict(list)
    for number, words in enumerate(texts):
        for word in sorted(words):
            numbers[word].append(number)
    return dict(numbers)


def _all_capitalised(words: list[str]) -> bool:
    return bool(words) and all(word[0].isupper() for word in words)


def _capitalised_within(text: str) -> list[str]:
    """Return the words with a capital that no sentence start explains. A title, or shouting, has none."""
    later = [word for sentence in _SENTENCE_END.split(text) for word in split_words(sentence)[1:]]
    capitalised = [word for word in later if word[0].isupper()]
    return capitalised if any(word.islower() for word in split_words(text)) else []
