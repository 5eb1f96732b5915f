"""The usual way to extract features, which `benchmarks.extraction` runs in a process of its own.

One model at a time decodes every frame of a file, keeps the frames that acp would sample, and runs
float32 through the model's own library and preprocessing. The paper's experts get seeded weights.
"""

import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import torch
from PIL import Image

from acp_retrieval.features.decoding.pieces import Sampling
from acp_retrieval.features.decoding.timing import clip_times, frame_times
from acp_retrieval.features.experts import find_expert, find_text_encoder

Network = Callable[[torch.Tensor], Any]
Transform = Callable[[Image.Image], torch.Tensor]


def load(name: str, weights: str | None) -> tuple[Network, Transform]:
    source = find_expert(name).source.url.removeprefix("https://huggingface.co/")
    if name in ("dinov2", "siglip"):
        from transformers import AutoImageProcessor, Dinov2Model, SiglipVisionModel

        processor = AutoImageProcessor.from_pretrained(source)
        model = (Dinov2Model if name == "dinov2" else SiglipVisionModel).from_pretrained(source)
        return model, lambda picture: processor(picture, return_tensors="pt").pixel_values[0]
    if source.startswith("timm/"):
        import timm

        local = {"file": weights} if weights else None
        model = timm.create_model(
            source.removeprefix("timm/"), True, pretrained_cfg_overlay=local, num_classes=0
        )
        return model.eval(), timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    from tests.features.references import paper_pipeline

    assert weights
    return paper_pipeline(name, Path(weights))


def inputs(name: str, path: str, transform: Transform) -> Iterator[torch.Tensor]:
    if not path.endswith(".mp4"):
        yield transform(Image.open(path).convert("RGB"))
        return
    with av.open(path) as container:
        stream = container.streams.video[0]
        fps = float(stream.average_rate or 25)
        length = stream.frames / fps
        clips = name == "r2plus1d"
        groups = clip_times(0, length, 8, fps) if clips else [[t] for t in frame_times(0, length, Sampling())]
        numbers = [[int(moment * fps + 1e-6) for moment in group] for group in groups]
        wanted = set(itertools.chain(*numbers))
        kept = {
            n: transform(frame.to_image()) for n, frame in enumerate(container.decode(stream)) if n in wanted
        }
    for group in numbers:
        yield torch.stack([kept[n] for n in group], dim=1) if clips else kept[group[0]]


def seconds_per_file(
    name: str, files: Sequence[str], model: Network, transform: Transform, batch: int
) -> float:
    began = time.perf_counter()
    stream = (tensor for path in files for tensor in inputs(name, path, transform))
    while tensors := list(itertools.islice(stream, batch)):
        model(torch.stack(tensors))
    return (time.perf_counter() - began) / len(files)


def time_expert(name: str, weights: str | None, files: dict[str, list[str]], batches: list[int]) -> Any:
    """The clock when the first vector is ready, and seconds per file by kind of file and batch size."""
    model, transform = load(name, weights)
    model(next(inputs(name, next(iter(files.values()))[0], transform))[None])
    ready = time.time()
    seconds = {
        kind: [seconds_per_file(name, paths, model, transform, batch) for batch in batches]
        for kind, paths in files.items()
    }
    return {"ready": ready, "seconds": seconds}


def time_encoder(name: str, texts: list[str]) -> Any:
    """Seconds per caption with the library's defaults. SigLIP gets the same batches of 32."""
    source = find_text_encoder(name).source.url.removeprefix("https://huggingface.co/")
    if name == "siglip-text":
        from transformers import AutoTokenizer, SiglipTextModel

        tokeniser, tower = AutoTokenizer.from_pretrained(source), SiglipTextModel.from_pretrained(source)

        def encode(some: list[str]) -> None:
            for start in range(0, len(some), 32):
                tower(**tokeniser(some[start : start + 32], padding="max_length", return_tensors="pt"))
    else:
        from sentence_transformers import SentenceTransformer

        encode = SentenceTransformer(source).encode
    encode(texts[:2])
    ready = time.time()
    encode(texts)
    return {"ready": ready, "seconds": (time.time() - ready) / len(texts)}


if __name__ == "__main__":
    function, arguments = json.load(sys.stdin)
    with torch.inference_mode():
        print(json.dumps({"expert": time_expert, "encoder": time_encoder}[function](*arguments)))
