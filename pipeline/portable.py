"""A model that travels: the files of the stages `train` and `teach`, packed into one safetensors file.

Each packed file's tensors go under its name, as in `model/visual.weights`. All else is JSON in the metadata.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from safetensors import SafetensorError, safe_open
from xxhash import xxh3_128_hexdigest

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import digest, write_atomically

FORMAT_VERSION = 1
SUFFIX = ".safetensors"
_KEY = "acp_retrieval_model"


@dataclass(frozen=True)
class PortableModel:
    """The header of an exported model. Its tensors are read only by `unpack`."""

    path: Path
    checksum: str
    config: dict[str, Any]  # the values that it was trained with
    card: dict[str, Any]  # as in an index
    vocabulary: list[str]
    terms: list[str]  # that it tags with: the vocabulary, and the short captions
    captions: int  # how many of the user's it was taught
    files: dict[str, Any]  # a JSON file's content, or a safetensors file's metadata

    @property
    def taught(self) -> bool:
        return bool(self.vocabulary or self.captions)

    def unpack(self, names: Iterable[str], folder: Path) -> None:
        """Write into `folder` those of the named files that the model has."""
        from safetensors.numpy import save

        with safe_open(self.path, "numpy") as file:
            tensors = file.get_tensors()
        header = {key: value for key, value in vars(self).items() if key not in ("path", "checksum")}
        if _checksum(header, tensors) != self.checksum:
            raise UserError(f"`model`: {self.path} is damaged. Copy it again, or export it again.")
        for name in self.files.keys() & names:
            prefix, content = _prefix(name), self.files[name]
            own = {key.removeprefix(prefix): each for key, each in tensors.items() if key.startswith(prefix)}
            (folder / name).write_bytes(
                save(own, content) if name.endswith(SUFFIX) else orjson.dumps(content)
            )


def write_model(
    path: Path, tensor_files: Iterable[Path], documents: Mapping[str, Any], **header: Any
) -> None:
    """Pack safetensors files, and JSON `documents` by file name. `header` has the rest of `PortableModel`."""
    from safetensors.numpy import save

    tensors: dict[str, Any] = {}
    files = dict(documents)
    for each in tensor_files:
        with safe_open(each, "numpy") as file:
            files[each.name] = file.metadata()
            tensors |= {_prefix(each.name) + key: value for key, value in file.get_tensors().items()}
    header["files"] = files
    header |= {"format_version": FORMAT_VERSION, "checksum": _checksum(header, tensors)}
    write_atomically(path, save(tensors, {_KEY: orjson.dumps(header, option=orjson.OPT_SORT_KEYS).decode()}))


def read_model(path: Path) -> PortableModel:
    if not path.is_file():
        raise UserError(
            f"`model`: there is no file {path}. Relative paths start from the config file's folder."
        )
    with suppress(ValueError, KeyError, TypeError):
        header = orjson.loads(_header(path) or "")
        if header.pop("format_version") > FORMAT_VERSION:
            raise UserError(f"`model`: {path} was written by a newer acp-retrieval. Upgrade to use it.")
        return PortableModel(path, **header)
    raise UserError(
        f"`model`: {path} is damaged, or is not what `acp export CONFIG X{SUFFIX}` writes. "
        "A backbone's checkpoint goes under `weights`."
    )


def is_model(path: Path) -> bool:
    return _header(path) is not None


def _header(path: Path) -> str | None:
    with suppress(SafetensorError), safe_open(path, "numpy") as file:
        return (file.metadata() or {}).get(_KEY)
    return None


def _prefix(name: str) -> str:
    return name.removesuffix(SUFFIX) + "/"


def _checksum(header: dict[str, Any], tensors: dict[str, Any]) -> str:
    hashes = {
        key: (each.shape, each.dtype, xxh3_128_hexdigest(each.tobytes())) for key, each in tensors.items()
    }
    return digest(header, hashes)
