"""YAML and `key=value` overrides as plain data, remembering where each key was written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from acp_retrieval.errors import UserError

MAX_CONFIG_BYTES = 16 << 20
MAX_VALUES = 1_000_000

# Text copied from a web page has them for indentation and after colons.
_NO_BREAK_SPACES = re.compile("(?m)(?:^|(?<=:))[ \xa0]+")

Key = tuple[str, ...]


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type: YAML alone reads the id 007 as 7, and `no` as false."""


_TextLoader.yaml_implicit_resolvers = {}
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|Null|NULL|)$"), None)


@dataclass(frozen=True)
class Document:
    path: Path
    values: dict[str, Any]
    places: dict[Key, str]

    def place(self, key: Key) -> str:
        """Where `key`, or else the nearest section around it, was written."""
        while key and key not in self.places:
            key = key[:-1]
        return self.places.get(key, str(self.path))


def read_document(path: Path, overrides: Sequence[str]) -> Document:
    places: dict[Key, str] = {}
    values = _parse(_read(path), (), places, str(path), numbered=True)
    if not isinstance(values, dict | None):
        raise UserError(
            f"{path} should hold `key: value` lines, with a space after each colon. "
            "`acp init` writes an example."
        )
    document = Document(path, values or {}, places)
    for override in overrides:
        _apply(override, document)
    return document


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise UserError(f"{path} is over {MAX_CONFIG_BYTES >> 20} MB, too large to be a config file.")
        return _NO_BREAK_SPACES.sub(lambda run: " " * len(run[0]), path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise UserError(f"There is no config file at {path}. Run `acp init` to write one.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(f"Cannot read the config file {path}: {error.strerror}.") from None


def _parse(text: str, root: Key, places: dict[Key, str], origin: str, numbered: bool) -> Any:
    def place(line: int) -> str:
        return f"{origin}, line {line + 1}" if numbered else origin

    def within(node: yaml.Node, key: Key, number: int) -> Key:
        """The sections in a list go by their numbers."""
        if isinstance(node, yaml.MappingNode):
            key = (*key, str(number))
            places[key] = place(node.start_mark.line)
        return key

    visited = 0

    def plain(node: yaml.Node, key: Key) -> Any:
        nonlocal visited
        visited += 1
        if visited > MAX_VALUES:  # aliases can multiply a small file
            raise UserError(f"{origin} holds over {MAX_VALUES:,} values. Put long lists of ids in a file.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [plain(child, within(child, key, number)) for number, child in enumerate(node.value, 1)]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name, child in node.value:
            here = place(name.start_mark.line)
            if not isinstance(name, yaml.ScalarNode):
                raise UserError(f"{here}: a key should be a plain name.")
            if name.value == "<<" and isinstance(child, yaml.MappingNode):
                merged |= plain(child, key)
                continue
            if name.value in own:
                raise UserError(f"{here}: `{'.'.join((*key, name.value))}` is given twice. Keep one.")
            places[(*key, name.value)] = here
            own[name.value] = plain(child, (*key, name.value))
        return merged | own

    try:
        node = yaml.compose(text, _TextLoader)
        return None if node is None else plain(node, root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise UserError(f"{place(line)}: not valid YAML: {error.problem}.{_advice(error)}") from None
    except yaml.YAMLError, RecursionError:
        raise UserError(f"{origin} is not valid YAML. Save it as plain UTF-8 text.") from None


def _advice(error: yaml.MarkedYAMLError) -> str:
    if "'\\t'" in str(error.problem):
        return " Use spaces, not tabs."
    if "'`'" in str(error.problem):
        return " Remove the backticks."
    if "double-quoted" in str(error.context):
        return " Put a path with backslashes in single quotes."
    return " Check the indentation, and that each colon has a space after it."


def _apply(override: str, document: Document) -> None:
    name, equals, text = override.partition("=")
    key = tuple(name.strip().split("."))
    origin = f"--set {override}"
    if not equals or not all(key):
        raise UserError(f"{origin}: write an override as KEY=VALUE, such as train.seed=1.")
    section: Any = document.values
    for depth, part in enumerate(key[:-1], start=1):
        if section.get(part) is None:
            section[part] = {}
            document.places[key[:depth]] = origin
        section, name = section[part], ".".join(key[:depth])
        if isinstance(section, list) and all(isinstance(each, dict) for each in section):
            section = {str(number): each for number, each in enumerate(section, start=1)}
            if key[depth] not in section or depth == len(key) - 1:
                raise UserError(f"{origin}: `{name}` is a list. Say which section, as in `{name}.1.KEY`.")
        if not isinstance(section, dict):
            raise UserError(f"{origin}: `{name}` has a single value, with no keys under it.")
    section[key[-1]] = _parse(text, key, document.places, origin, numbered=False)
    document.places[key] = origin
