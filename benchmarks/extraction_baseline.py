"""The usual ways to extract features, which `benchmarks.extraction` runs in a process of its own.

One model at a time decodes every frame of a file, keeps the frames that acp would sample, and runs
float32 with its own library's preprocessing: through that library, or exported to ONNX Runtime.
"""

import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
import torch
from PIL import Image

from acp_retrieval.features.decoding.pieces import Sampling, clip_times, frame_times
from acp_retrieval.features.registry import find_expert, find_text_encoder

Network = Callable[[torch.Tensor], object]
Transform = Callable[[Image.Image], torch.Tensor]

BATCHES = {"cpu": (1, 8), "cuda": (1, 16, 64), "mps": (1, 16)}


class Pooled(torch.nn.Module):
    """A model from transformers, reduced to its feature."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=pixels).pooler_output


def load(name: str, weights: str | None) -> tuple[torch.nn.Module, Transform]:
    source = find_expert(name).published.url.removeprefix("https://huggingface.co/")
    if name.startswith(("dinov2", "siglip")):
        from transformers import AutoImageProcessor, Dinov2Model, SiglipVisionModel

        processor = AutoImageProcessor.from_pretrained(source)
        model = (Dinov2Model if name == "dinov2" else SiglipVisionModel).from_pretrained(source)
        return Pooled(model).eval(), lambda picture: processor(picture, return_tensors="pt").pixel_values[0]
    if source.startswith("timm/"):
        import timm

        local = {"file": weights} if weights else None
        model = timm.create_model(
            source.removeprefix("timm/"), True, pretrained_cfg_overlay=local, num_classes=0
        )
        config = timm.data.resolve_model_data_config(model, use_test_size=name == "resnext101")
        return model.eval(), timm.data.create_transform(**config)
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


def in_onnx_runtime(model: torch.nn.Module, sample: torch.Tensor) -> Network:
    """With its default settings, which turn every optimisation on and use every core."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    with tempfile.TemporaryDirectory() as folder:
        path, batched = f"{folder}/model.onnx", {"pixels": {0: "batch"}}
        torch.onnx.export(model, (sample,), path, input_names=["pixels"], dynamic_axes=batched, dynamo=False)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (vectors,) = session.run(None, {"pixels": sample.numpy()})
    torch.testing.assert_close(torch.from_numpy(vectors), model(sample), atol=1e-2, rtol=1e-2)
    return lambda pixels: session.run(None, {"pixels": pixels.numpy()})


def seconds_per_frame(network: Network, frames: Iterator[torch.Tensor], batch: int, seconds: float) -> float:
    """Over about that many seconds of an endless stream, after one batch to warm up."""
    network(torch.stack(list(itertools.islice(frames, batch))))
    began, done = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        network(torch.stack(list(itertools.islice(frames, batch))))
        done += batch
    return (time.perf_counter() - began) / done


def time_expert(
    name: str, weights: str | None, files: list[str], device: str, seconds: float, onnx: bool
) -> dict[str, Any]:
    """The clock when the first vector is ready, and each way's seconds per file at each batch size."""
    model, transform = load(name, weights)
    model.to(device)
    sample = next(inputs(name, files[0], transform))[None]
    ways: dict[str, Network] = {"plain": lambda pixels: model(pixels.to(device)).cpu()}
    ways["plain"](sample)
    ready = time.time()
    frames = (tensor for path in itertools.cycle(files) for tensor in inputs(name, path, transform))
    per_file = sum(1 for path in files for _ in inputs(name, path, transform)) / len(files)
    if onnx:
        ways["onnx"] = in_onnx_runtime(model, sample)
    timings = {
        way: [per_file * seconds_per_frame(network, frames, batch, seconds) for batch in BATCHES[device]]
        for way, network in ways.items()
    }
    return {"ready": ready, "seconds": timings}


def time_encoder(name: str, texts: list[str], device: str) -> dict[str, Any]:
    """Seconds per caption with the library's defaults. SigLIP gets the same batches of 32."""
    source = find_text_encoder(name).published.url.removeprefix("https://huggingface.co/")
    if name.startswith("siglip"):
        from transformers import AutoTokenizer, SiglipTextModel

        tokeniser = AutoTokenizer.from_pretrained(source)
        tower = SiglipTextModel.from_pretrained(source).to(device)

        def encode(some: list[str]) -> None:
            for start in range(0, len(some), 32):
                ids = tokeniser(
                    some[start : start + 32], padding="max_length", max_length=64, return_tensors="pt"
                )
                tower(ids.input_ids.to(device)).pooler_output.cpu()
    else:
        from sentence_transformers import SentenceTransformer

        encode = SentenceTransformer(source, device=device).encode
    encode(texts[:2])
    ready = time.time()
    encode(texts)
    return {"ready": ready, "seconds": (time.time() - ready) / len(texts)}


if __name__ == "__main__":
    function, arguments = json.load(sys.stdin)
    with torch.no_grad():
        print(json.dumps({"expert": time_expert, "encoder": time_encoder}[function](*arguments)))
