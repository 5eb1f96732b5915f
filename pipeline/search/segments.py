"""The .npy files of an index: their names, and writing them a block at a time."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from acp_retrieval.models.scoring import Gallery, offsets_of

Arrays = dict[str, np.ndarray]  # by file

FRAME_COUNTS, FRAME_TIMES = "frame-counts.npy", "frame-times.npy"
KEEL, KEEL_COSINE = "keel.npy", "keel-cosine.npy"
COPIES = "copies.npy"

_GALLERY = {"rows": "embeddings", "bias": "bias", "frames": "frames", "frame_bias": "frame-bias"}


def gallery_files(model: str) -> dict[str, str]:
    """The files that belong to a model's file, by the field of `Gallery` that each holds."""
    return {field: f"{Path(model).stem}-{name}.npy" for field, name in _GALLERY.items()}


def code_file(model: str, field: str) -> str:
    """The file that holds a field of a model's `Codes`."""
    return f"{Path(model).stem}-code-{field}.npy"


def is_by_frame(file: str) -> bool:
    """Whether the file has a row for each frame, and not for each item."""
    return file.endswith(("-frames.npy", "-frame-bias.npy", FRAME_TIMES))


def mapped(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r"))


def read_gallery(model: str, read: Callable[[str], np.ndarray]) -> Gallery:
    """`read` gives the array in a file."""
    arrays = {field: read(file) for field, file in gallery_files(model).items()}
    return Gallery(**arrays, offsets=offsets_of(read(FRAME_COUNTS)))


def write_arrays(folder: Path, blocks: Iterable[Arrays]) -> None:
    """Append each block's arrays to their files. Writing through a memory map would crash on a full disk."""
    with ExitStack() as stack:
        files: dict[str, BinaryIO] = {}
        headers: dict[str, dict[str, Any]] = {}
        for block in blocks:
            for name, array in block.items():
                if name not in files:
                    files[name] = stack.enter_context((folder / name).open("wb"))
                    shape = (0, *array.shape[1:])
                    headers[name] = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(files[name], headers[name])
                files[name].write(np.ascontiguousarray(array).reshape(-1).data)
                headers[name]["shape"] = (headers[name]["shape"][0] + len(array), *array.shape[1:])
        for name, file in files.items():
            file.seek(0)  # NumPy leaves room in a header for the first dimension to grow
            np.lib.format.write_array_header_1_0(file, headers[name])
