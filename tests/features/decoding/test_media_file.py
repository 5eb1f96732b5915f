"""Decoders reach a file through its `name` and `open()` alone, so it need not lie in a folder."""

import io
from dataclasses import dataclass

import numpy as np
import pillow_heif
import pytest
import tifffile

from acp_retrieval.features.decoding import worker
from acp_retrieval.features.decoding.pieces import Piece, Sampling
from acp_retrieval.features.files import MediaFile
from tests.features.decoding.test_containers import recording
from tests.features.decoding.test_formats import write_dng
from tests.features.media import CLIP, SQUARE, scene, write_video

pillow_heif.register_heif_opener()


@dataclass(frozen=True)
class InMemory:
    name: str
    content: bytes

    def open(self):
        return io.BytesIO(self.content)


WRITERS = {
    **{f"a.{suffix}": scene().save for suffix in ("jpg", "png", "webp", "tif", "heic", "avif", "jp2", "bmp")},
    "deep.tif": lambda path: tifffile.imwrite(path, np.asarray(scene()).astype(np.uint16) * 16),
    "deep.ppm": lambda path: path.write_bytes(b"P6 8 8 65535\n" + np.arange(192, dtype=">u2").tobytes()),
    "a.dng": lambda path: write_dng(path, scene(), scene(size=(16, 16))),
    "a.gif": lambda path: scene().save(path, save_all=True, append_images=[scene(1)], duration=1000),
    "a.mp4": lambda path: write_video(path, 40),
    "joined.ts": lambda path: recording(path, (500, {}), (1, {})),
}


def decoded(file):
    (probe,) = worker.probe(lambda: None, file)
    inputs = worker.inputs(lambda: None, Piece(file, probe.video), (SQUARE, CLIP), Sampling())
    return probe, [(each.time, each.pixels.tobytes()) for each in inputs]


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_has_no_path_gives_the_same_pixels(tmp_path, name):
    WRITERS[name](tmp_path / name)
    probe, inputs = decoded(MediaFile.at(tmp_path / name))
    in_memory = InMemory(name, (tmp_path / name).read_bytes())
    (tmp_path / name).unlink()
    assert inputs
    assert decoded(in_memory) == (probe, inputs)
