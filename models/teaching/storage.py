"""A lesson as one safetensors file. Equal lessons give equal bytes."""

import json
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from acp_retrieval.errors import DataError
from acp_retrieval.models.teaching.adapter import QueryAdapter
from acp_retrieval.models.teaching.pca import TargetPCA
from acp_retrieval.models.teaching.words import Vocabulary

FORMAT_VERSION = 1


def save_adapter(lesson: QueryAdapter, path: Path) -> None:
    values = vars(lesson) | {f"survey.{name}": value for name, value in vars(lesson.survey).items()}
    arrays = {
        name: np.ascontiguousarray(value) for name, value in values.items() if isinstance(value, np.ndarray)
    }
    words = json.dumps(vars(lesson.vocabulary), default=sorted).encode()
    path.write_bytes(
        save(arrays | {"words": np.frombuffer(words, np.uint8)}, {"version": str(FORMAT_VERSION)})
    )


def load_adapter(path: Path) -> QueryAdapter:
    with safe_open(path, "numpy") as file:
        if int(file.metadata()["version"]) > FORMAT_VERSION:
            raise DataError(f"{path} was written by a newer acp-retrieval. Upgrade, or train again.")
        arrays = file.get_tensors()
    words = json.loads(arrays.pop("words").tobytes())
    vocabulary = Vocabulary(words["captions"], frozenset(words["names"]), frozenset(words["fillers"]))
    survey = TargetPCA(**{name: arrays.pop(f"survey.{name}") for name in TargetPCA.__dataclass_fields__})
    return QueryAdapter(survey, vocabulary, **arrays)
