"""The index on disk, and the pointer that says which one is current. docs/storage.md has the format."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import numpy as np
import orjson

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.experts import Expert, find_expert, find_text_encoder
from acp_retrieval.features.files import write_atomically
from acp_retrieval.models.retriever import Retriever, load_retriever
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.config.schema import Config
from acp_retrieval.pipeline.engine.cache import Output, open_output, require_known_format
from acp_retrieval.pipeline.engine.dependencies import changed

FORMAT_VERSION = 1
POINTER = "current.json"

CARD = "model.json"
HISTORY = "history.json"
MODEL = "model.safetensors"
UNADAPTED = "unadapted.safetensors"
TRAINED_ON = "source-contents.json"
ITEMS = "items.json"


@dataclass(frozen=True)
class Card:
    """What a model was trained with, and so what new items and queries must be encoded with."""

    method: str
    baseline: str  # what the unadapted model is
    query_encoder: str
    encoder_experts: list[tuple[str, int]]  # (name, width), in the order that they are joined
    keel_experts: list[tuple[str, int]]
    weights: dict[str, str]  # each backbone's address or checksum


@dataclass(frozen=True)
class Ranking:
    """A model with the target embedded by it. A text t gives item i the score t·embeddings[i] − bias[i]."""

    model: Retriever
    embeddings: np.ndarray  # (N, M), mapped from disk
    bias: np.ndarray  # (N,)


@dataclass(frozen=True)
class Index:
    """A published index. Each file is verified when it is first used."""

    output: Output
    root: Path | None
    local_weights: dict[str, Path]
    facts: dict[str, str]  # as in pipeline/engine/dependencies.py

    @cached_property
    def card(self) -> Card:
        return Card(**self.output.json(CARD))

    @cached_property
    def _columns(self) -> dict[str, list]:
        return self.output.json(ITEMS)

    def __len__(self) -> int:
        return len(self._columns["id"])

    def item(self, row: int) -> Item:
        return _item(*(self._columns[name][row] for name in Item._fields))

    @cached_property
    def items(self) -> list[Item]:
        return list(map(_item, *(self._columns[name] for name in Item._fields)))

    @cached_property
    def adapted(self) -> Ranking:
        return self._ranking(MODEL)

    @cached_property
    def unadapted(self) -> Ranking:
        return self._ranking(UNADAPTED)

    @cached_property
    def keels(self) -> np.ndarray:
        """Each item's nearest visual keel (N,)."""
        return self._array("keel.npy")

    @cached_property
    def keel_cosines(self) -> np.ndarray:
        """Each item's cosine (N,) to its nearest visual keel."""
        return self._array("keel-cosine.npy")

    def backbone(self, name: str) -> Expert:
        """An expert or the query encoder, with the very weights that the model was trained on."""
        find = find_text_encoder if name == self.card.query_encoder else find_expert
        local = self.card.weights[name] != find(name).spec()["weights"]
        expert = find(name, self.local_weights.get(name) if local else None)
        if expert.spec()["weights"] != self.card.weights[name]:
            raise UserError(
                f"The index was made with other weights for {name}. "
                f"Set `weights.{name}` back to them, or run `acp run` to make a new index."
            )
        return expert

    def notices(self, facts: dict[str, str]) -> list[str]:
        """What a user should know about answers from this index, given the present `facts`."""
        notices = []
        if self.card.method == "zero-shot":
            notices.append("This is zero-shot search: nothing was trained or adapted.")
        if changes := changed(self.facts, facts):
            notices.append(f"Changed since this index was made: {', '.join(changes)}. `acp run` updates it.")
        return notices

    def _ranking(self, model: str) -> Ranking:
        embeddings, bias = map(self._array, ranking_files(model))
        return Ranking(load_retriever(self.output.verified(model)), embeddings, bias)

    def _array(self, file: str) -> np.ndarray:
        return np.asarray(np.load(self.output.verified(file), mmap_mode="r"))


def item_columns(items: list[Item]) -> dict[str, list]:
    """Each field as one list, which loads much faster than a million records."""
    columns = {name: [item[n] for item in items] for n, name in enumerate(Item._fields)}
    # JSON cannot hold a file name that is not UTF-8.
    columns["file"] = [None if item.file == item.id else quote(os.fsencode(item.file)) for item in items]
    return columns


def _item(name: str, file: str | None, *rest: Any) -> Item:
    return Item(name, name if file is None else os.fsdecode(unquote_to_bytes(file)), *rest)


def ranking_files(model: str) -> tuple[str, str]:
    """The files of the embeddings and biases that belong to a model's file."""
    name = Path(model).stem
    return f"{name}-embeddings.npy", f"{name}-bias.npy"


def publish(config: Config, output: Output, root: Path | None, facts: dict[str, str]) -> None:
    """Make `output` the index that searches use. Until this moment they use the one before."""
    pointer = {
        "format_version": FORMAT_VERSION,
        "index": output.folder.relative_to(config.workdir).as_posix(),
        "media": root,
        "weights": config.weights,
        "facts": facts,
    }
    content = orjson.dumps(pointer, default=str, option=orjson.OPT_INDENT_2)
    path = config.workdir / POINTER
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)


def open_index(config: Config) -> Index:
    path = config.workdir / POINTER
    if not path.is_file():
        raise UserError(f"There is no index in {config.workdir} yet. Make one with `acp run {config.path}`.")
    damaged = UserError(f"The index in {config.workdir} is damaged. Rebuild it with `acp run {config.path}`.")
    try:
        pointer = orjson.loads(path.read_bytes())
        require_known_format(pointer, FORMAT_VERSION, path)
        output = open_output(config.workdir / pointer["index"])
        media, weights, facts = pointer["media"], pointer["weights"], pointer["facts"]
    except (ValueError, KeyError, TypeError):
        raise damaged from None
    if output is None:
        raise damaged
    # Paths that have gone were moved, and the config says where to.
    root = Path(media) if media and Path(media).is_dir() else config.target.media
    still_there = {name: Path(file) for name, file in weights.items() if Path(file).exists()}
    return Index(output, root, config.weights | still_there, facts)
