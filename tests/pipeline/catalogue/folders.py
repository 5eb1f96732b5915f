"""Inputs for the catalogue, which opens no still image: any distinct bytes will do for one."""

import yaml
from PIL import Image

from acp_retrieval.pipeline.catalogue.build import build_catalogue
from acp_retrieval.pipeline.catalogue.file_table import FileTable
from acp_retrieval.pipeline.catalogue.scanner import Scanner
from acp_retrieval.pipeline.inputs import scan_inputs
from acp_retrieval.pipeline.plan import load_plan
from tests.projects import write_video


def put(folder, files):
    """Write texts by name. Given only names, each file holds its own path."""
    for name in files:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(files[name] if isinstance(files, dict) else ascii(path))
    return folder


def video(path, seconds, **metadata):
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [Image.new("RGB", (32, 32), (time % 256, 0, 0)) for time in range(seconds)]
    write_video(path, frames, fps=1, metadata=metadata)


def configure(folder, **keys):
    """A config with `target: {media: target}` unless the keys say otherwise."""
    (folder / "acp.yaml").write_text(yaml.safe_dump({"target": {"media": "target"}} | keys))
    return load_plan(folder / "acp.yaml")


def catalogue_of(plan, remember=False, **options):
    """With `remember`, the file table keeps what is found."""
    scanner = Scanner(FileTable(plan.store, writable=remember), **options)
    return build_catalogue(plan, scan_inputs(plan).listings, scanner)


def source_of(folder, files, captions, **keys):
    """The source domain for these files and this text of a caption file."""
    put(folder / "source", files)
    put(folder, {"target/t.jpg": "t", "captions.txt": captions})
    config = configure(folder, source={"media": "source", "captions": "captions.txt"} | keys)
    return catalogue_of(config).source


def ids(domain):
    return [item.id for item in domain.items]


def pairs(domain):
    return [(domain.items[caption.item].id, caption.text) for caption in domain.captions]


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
