"""The terms that the user cares about: those of `target.vocabulary`, and those typed on the search page."""

import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import write_atomically
from acp_retrieval.models.teaching.words import TERM_WORDS, is_term, term_key
from acp_retrieval.pipeline.captions.columns import is_file_name, mostly
from acp_retrieval.pipeline.captions.entries import Request, Text, storable
from acp_retrieval.pipeline.captions.records import parse_json
from acp_retrieval.pipeline.captions.tables import Heading, read_column, split_rows
from acp_retrieval.pipeline.cells import unescape
from acp_retrieval.pipeline.plan import Plan

MAX_TERMS = 10_000
MAX_TERM_CHARACTERS = 200

_KEY = "`target.vocabulary`"
_TABLES = (".csv", ".tsv")
_KIND = "(labels?|class(es)?|category|categories|tags?|keywords?)"
_HEADING = Heading("term", ("terms?|vocabulary", f"{_KIND}(name|text)s?", _KIND, "(display)?names?|words?"))

_SEPARATORS = "\t;,|，、"
_JSON = re.compile(r'\{|\["|\[[^]]*$')  # a first line; [river, forest] is a single line of terms
_COMMENT = re.compile(r"#+( |$)")
_LIST_MARK = re.compile(r"^\s*([-*•]|\d+[.):])\s+")
_QUOTED = re.compile(r"""(["'])(.*)\1""")


_saving = threading.Lock()


@dataclass(frozen=True)
class Vocabulary:
    """The user's terms as their files have them now."""

    terms: list[str]
    configured: list[str]
    typed: list[str]
    taught: list[str]  # the terms that the index was taught
    notices: list[str]

    @property
    def unlearnt(self) -> bool:
        return self.terms != self.taught

    @cached_property
    def _keys(self) -> set[str]:
        return set(map(term_key, [*self.terms, *self.taught]))

    def __contains__(self, text: str) -> bool:
        """Return whether a text spells a term. One that was removed counts while the index still has it."""
        return term_key(text) in self._keys

    def is_tag(self, caption: str) -> bool:
        """Return whether a caption sets its item's tag: it is one of the terms, or short enough to be one."""
        return caption in self or is_term(caption)

    def require_tag(self, caption: str) -> None:
        if not self.is_tag(caption):
            raise UserError(
                f"A new tag has 1 to {TERM_WORDS} words. Add a longer one to the vocabulary first."
            )


def read_terms(plan: Plan) -> list[str]:
    """Return each distinct term as it was first written, those of the config first."""
    return _together(plan, configured_terms(plan), typed_terms(plan))


def configured_terms(plan: Plan) -> list[str]:
    """Return the distinct terms of `target.vocabulary`."""
    if isinstance(plan.vocabulary, Path):
        return _read_file(plan.vocabulary)
    for term in plan.vocabulary:
        if term.lower().endswith((".txt", ".json", *_TABLES)):
            raise UserError(
                f"{_KEY} is a list of terms, but `{term}` names a file. Write `vocabulary: {term}`."
            )
    return _distinct(plan.vocabulary, _KEY)


def typed_terms(plan: Plan) -> list[str]:
    """Return the distinct terms that were typed on the search page. Each line of their file is one."""
    path = plan.typed_vocabulary
    return _distinct(Text(Request(path, "target")).read().split("\n"), str(path)) if path.exists() else []


def save_typed_terms(plan: Plan, terms: Iterable[str]) -> None:
    """Replace the terms that were typed on the search page. With no terms, their file is removed."""
    path, cleaned = plan.typed_vocabulary, _distinct(terms, "The vocabulary")
    _distinct([*configured_terms(plan), *cleaned], "The vocabulary")  # the limit is for both together
    try:
        if cleaned:
            write_atomically(path.resolve(), "".join(f"{term}\n" for term in cleaned).encode())
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"The vocabulary could not be saved to {path}: {error.strerror}.") from None


def read_vocabulary(plan: Plan, taught: list[str]) -> Vocabulary:
    """Read the terms afresh. A file that cannot be read gives a notice, and does not stop searches."""
    try:
        configured, typed = configured_terms(plan), typed_terms(plan)
        return Vocabulary(_together(plan, configured, typed), configured, typed, taught, [])
    except UserError as error:
        return Vocabulary(taught, [], [], taught, [str(error)])


def edit_vocabulary(plan: Plan, terms: list[str], replaces: list[str]) -> list[str]:
    """Put `terms` in place of the typed terms `replaces`, and return all the typed terms.

    A term that the user never saw, because another tab or an editor added it, is kept.
    """
    with _saving:
        seen = set(map(term_key, replaces))
        save_typed_terms(plan, [*terms, *(term for term in typed_terms(plan) if term_key(term) not in seen)])
        return typed_terms(plan)


def _together(plan: Plan, configured: list[str], typed: list[str]) -> list[str]:
    return _distinct([*configured, *typed], f"{_KEY} and {plan.typed_vocabulary}")


def _read_file(path: Path) -> list[str]:
    if not path.exists():
        raise UserError(
            f"{_KEY}: there is no file {str(path)[:300]}. Name a file of terms, or list them in brackets, "
            "as in `vocabulary: [river, forest]`."
        )
    text = Text(Request(path, "target"))
    terms = _distinct(_written_terms(text), str(path))
    if not terms:
        raise text.request.mistake(f"it holds no terms. Write one on each line, or remove {_KEY}.")
    if mostly([term.isdecimal() or _has_file_name(term) for term in terms]):
        raise text.request.mistake(
            f"it holds numbers or file names, such as '{terms[-1]}', and not words. Write one term on each "
            "line, or save a .csv table with a column headed `term`."
        )
    return terms


def _written_terms(text: Text) -> Iterable[str]:
    """Return the terms of a JSON list, of a single line, of a table's column, or else of each line."""
    suffix = text.request.path.suffix.lower()
    head = [line.strip() for _, line in text.head if not _COMMENT.match(line)]
    if suffix in (".yaml", ".yml"):
        raise text.request.mistake(f"YAML is not read here. Copy its list into the config, as {_KEY}.")
    if suffix == ".json" or _JSON.match("".join(head[:1])):
        found = parse_json(text)
        if not isinstance(found, list) or not all(isinstance(value, str) for value in found):
            raise text.request.mistake('it should hold a list of terms, such as ["river", "forest"].')
        return found
    is_table = suffix in _TABLES or mostly(["\t" in line for line in head])
    if len(head) == 1:
        separator = max(_SEPARATORS, key=head[0].count)
        cells = [cell for _, row in split_rows([(1, head[0].strip("[]"))], separator) for cell in row]
        is_header = is_table and len(cells) <= 2 and _HEADING.columns(cells)
        return [] if is_header else map(_unlisted, cells)
    if is_table and head:
        return map(unescape, dict.fromkeys(read_column(text, _HEADING)))
    return (_unlisted(line) for _, line in text if not _COMMENT.match(line))


def _unlisted(line: str) -> str:
    """Remove the bullet or number, the quotes and the comma that a term has in a pasted list."""
    term = _LIST_MARK.sub("", line).strip().rstrip(",;")
    return quoted[2] if (quoted := _QUOTED.fullmatch(term)) else term


def _has_file_name(term: str) -> bool:
    return any(map(is_file_name, re.split(f"[ {_SEPARATORS}]", term)))


def _distinct(written: Iterable[str], origin: str) -> list[str]:
    """Return the terms with single spaces, without blanks and repeats. `origin` names them in a refusal."""
    terms: dict[str, str] = {}
    for text in written:
        if len(term := " ".join(storable(text).split())) > MAX_TERM_CHARACTERS:
            raise UserError(
                f"{origin}: a term may have {MAX_TERM_CHARACTERS} characters, and '{term[:40]}…' has "
                f"{len(term):,}. Write one term or short phrase on each line."
            )
        if term:
            terms.setdefault(term_key(term), term)
        if len(terms) > MAX_TERMS:
            raise UserError(f"{origin}: there are over {MAX_TERMS:,} terms. Keep those that you care about.")
    return list(terms.values())
