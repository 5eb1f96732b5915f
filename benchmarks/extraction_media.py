"""Large files for `benchmarks.extraction`, made from small photographs."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from tests.features.media import write_video


def mosaic(photos: Sequence[Path], size: tuple[int, int]) -> Image.Image:
    """Photographs side by side at their own size, so that it has detail everywhere, as a camera's does."""
    picture = Image.new("RGB", size)
    corners = [(x, y) for y in range(0, size[1], 256) for x in range(0, size[0], 256)]
    for index, corner in enumerate(corners):
        picture.paste(Image.open(photos[index % len(photos)]), corner)
    return picture


def copies(originals: Sequence[Path], count: int, folder: Path) -> list[Path]:
    """Files that decode as these do, in turn, but differ in trailing bytes, so that none is a duplicate."""
    paths = []
    for index, original in zip(range(count), itertools.cycle(originals)):
        paths.append(folder / f"{original.stem}-{index}{original.suffix}")
        paths[-1].write_bytes(original.read_bytes() + index.to_bytes(4))
    return paths


def twelve_megapixels(photos: Sequence[Path], path: Path) -> Path:
    mosaic(photos, (2000, 1500)).resize((4000, 3000), Image.Resampling.BICUBIC).save(path, quality=92)
    return path


def panning_video(photos: Sequence[Path], path: Path, size: tuple[int, int], seconds: int, gop: int) -> Path:
    """H.264 at 30 frames a second: one group of `gop` frames from a keyframe, repeated."""
    wall = mosaic(photos, (size[0] // 2 + gop, size[1] // 2)).resize((size[0] + 2 * gop, size[1]))
    frames = (wall.crop((2 * step, 0, 2 * step + size[0], size[1])) for step in range(gop))
    options = {"g": str(gop), "preset": "superfast", "sc_threshold": "0"}
    group = write_video(path.with_stem("group"), frames, fps=30, options=options)
    with av.open(str(path), "w") as output:
        stream = None
        for repeat in range(seconds * 30 // gop):
            with av.open(str(group)) as source:
                stream = stream or output.add_stream_from_template(source.streams.video[0])
                for packet in source.demux():
                    if packet.dts is not None and packet.pts is not None and packet.time_base:
                        shift = round(repeat * gop / 30 / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        output.mux(packet)
    return path


def drawings(folder: Path, count: int) -> list[Path]:
    """Outlines and flat colours on white, which are the hardest pictures for low precision."""
    random = np.random.default_rng(0)
    paths = [folder / f"drawing-{index}.png" for index in range(count)]
    for index, path in enumerate(paths):
        picture = Image.new("RGB", (256, 256), "white")
        draw = ImageDraw.Draw(picture)
        for shape in (draw.ellipse, draw.rectangle, draw.ellipse):
            corner = random.integers(20, 140, 2)
            fill = tuple(random.integers(256, size=3)) if index % 2 else None
            shape([*corner, *(corner + random.integers(30, 100, 2))], fill, outline="black", width=5)
        picture.save(path)
    return paths
