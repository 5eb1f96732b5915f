"""Checkpoints from before torch 1.6, such as that of Places365, which torch now reads only by running them.

Such a file is a row of pickles, then the bytes of each storage. Here the pickles can build nothing but plain
data and records of where a tensor lies, and the tensors are made afterwards.
"""

import pickle
from collections import OrderedDict
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_DTYPES: dict[str, np.dtype] = {
    "FloatStorage": np.dtype("float32"),
    "DoubleStorage": np.dtype("float64"),
    "HalfStorage": np.dtype("float16"),
    "LongStorage": np.dtype("int64"),
    "IntStorage": np.dtype("int32"),
    "ByteStorage": np.dtype("uint8"),
    "BoolStorage": np.dtype("bool"),
}


class _View(NamedTuple):
    storage: str
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BytesIO) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 wrote some
        self.storages: dict[str, str] = {}  # the kind of each, by key

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda part, offset, size, stride, *_: _View(part[0], part[1] + offset, size, stride)
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
            case "torch" | "torch.cuda", _ if name in _DTYPES:
                return name
        raise pickle.UnpicklingError(f"{module}.{name}")

    def persistent_load(self, saved: Any) -> tuple[str, int]:
        """A storage's key, and where the part of it that is meant begins."""
        _, kind, key, _device, _length, part = saved
        self.storages[key] = kind
        return key, part[1] if part else 0


def is_legacy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def read_legacy(path: Path) -> Any:
    file = BytesIO(path.read_bytes())
    for _header in ("magic", "version", "system"):
        _Unpickler(file).load()
    content, storages = (unpickler := _Unpickler(file)).load(), {}
    for key in _Unpickler(file).load():
        dtype, length = _DTYPES[unpickler.storages[key]], int.from_bytes(file.read(8), "little")
        storages[key] = torch.tensor(np.frombuffer(file.read(length * dtype.itemsize), dtype, length))

    def with_tensors(value: Any) -> Any:
        if isinstance(value, _View):
            return storages[value.storage].as_strided(value.size, value.stride, value.offset)
        if isinstance(value, dict):
            return {name: with_tensors(each) for name, each in value.items()}
        return list(map(with_tensors, value)) if isinstance(value, list | tuple) else value

    return with_tensors(content)
