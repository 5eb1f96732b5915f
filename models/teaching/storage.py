"""A query adapter as one safetensors file. Equal adapters give equal bytes."""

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
# The key in the file of each array of the adapter, and of its PCA.
_KEYS = {name: name for name in ("items", "owners", "meanings", "agreements")} | {
    "prototypes": "finders",
    "miss_weights": "needs",
    "prototype_spreads": "finder_spreads",
}
_PCA_KEYS = {name: f"survey.{name}" for name in TargetPCA.__dataclass_fields__}


def save_adapter(adapter: QueryAdapter, path: Path) -> None:
    arrays = {key: getattr(adapter, name) for name, key in _KEYS.items()}
    arrays |= {key: getattr(adapter.pca, name) for name, key in _PCA_KEYS.items()}
    arrays["words"] = np.frombuffer(json.dumps(vars(adapter.vocabulary), default=sorted).encode(), np.uint8)
    contiguous = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
    path.write_bytes(save(contiguous, {"version": str(FORMAT_VERSION)}))


def load_adapter(path: Path) -> QueryAdapter:
    with safe_open(path, "numpy") as file:
        if int(file.metadata()["version"]) > FORMAT_VERSION:
            raise DataError(f"{path} was written by a newer acp-retrieval. Upgrade, or train again.")
        arrays = file.get_tensors()
    words = json.loads(arrays["words"].tobytes())
    vocabulary = Vocabulary(words["captions"], frozenset(words["names"]), frozenset(words["fillers"]))
    pca = TargetPCA(**{name: arrays[key] for name, key in _PCA_KEYS.items()})
    return QueryAdapter(pca, vocabulary, **{name: arrays[key] for name, key in _KEYS.items()})
