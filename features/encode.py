"""Files and captions in, vectors out. Importing this loads no library; the first call does."""

import importlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from acp_retrieval.features.decoding.pieces import Failure, Piece, Sampling
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.weights.download import locate
from acp_retrieval.features.weights.quiet import quiet_libraries

if TYPE_CHECKING:
    import numpy as np

_networks: dict[tuple[Expert, str, str], Any] = {}
_loading = threading.Lock()


def fetch(experts: Iterable[Expert]) -> None:
    """Download whichever weights are not on this machine yet."""
    for expert in experts:
        locate(expert)


def pin(expert: Expert) -> Expert:
    """The expert, fixed to the weights that it has now. They are downloaded if need be."""
    return expert.pinned(provenance(expert))


def resolve_precision(expert: Expert, requested: str) -> str:
    """The precision in which this machine would run the expert."""
    from acp_retrieval.features.kernels.hardware import choose_precision

    return choose_precision(expert, requested)


def encode_media(
    pieces: Sequence[Piece], experts: Sequence[Expert], sampling: Sampling, precision: str
) -> Iterator["dict[str, np.ndarray] | Failure"]:
    """For each piece in order, every expert's mean vector over its frames or clips, float32 (D,).

    A video-only expert gives nothing for an image.
    """
    from acp_retrieval.features.batching import stream_features

    any_video = any(piece.video for piece in pieces)
    needed = [expert for expert in experts if pieces and (any_video or not expert.video_only)]
    return stream_features(pieces, {expert.name: load(expert, precision) for expert in needed}, sampling)


def encode_texts(texts: Sequence[str], encoder: Expert, precision: str) -> "np.ndarray":
    """Float32 (len(texts), D). A repeated text is encoded once."""
    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    vectors = load(encoder, precision)(list(rows) or [""])  # even no texts have a width
    return vectors[[rows[text] for text in texts]]


def cut_texts(texts: Sequence[str], encoder: Expert, precision: str) -> list[bool]:
    """Whether each text is longer than the encoder's limit, so that its end is ignored."""
    return load(encoder, precision).cut(list(texts)) if texts else []


def logit_scale(expert: Expert) -> float | None:
    """What an image-text model multiplied its cosines by in training. None for other experts."""
    if expert.text_tower is None:
        return None
    from acp_retrieval.features.backbones.image_text import read_logit_scale
    from acp_retrieval.features.weights.checkpoints import checkpoint_errors

    path = locate(expert)
    with checkpoint_errors(expert, path):
        return read_logit_scale(path)


def provenance(expert: Expert) -> dict[str, str]:
    """The expert's provenance, once its weights are on this machine."""
    locate(expert)
    return expert.provenance() or {}


def load(expert: Expert, precision: str) -> Any:
    """The expert's `VisualNetwork` or `TextEncoder`. It stays loaded for later calls."""
    import torch

    from acp_retrieval.features.kernels.hardware import Runtime, best_device
    from acp_retrieval.features.kernels.lanes import lanes
    from acp_retrieval.features.weights.checkpoints import checkpoint_errors

    runtime = Runtime(best_device(), resolve_precision(expert, precision))
    expert = pin(expert)
    key = (expert, runtime.precision, expert.spec()["weights"])  # a local checkpoint may have been replaced
    with _loading:
        if key not in _networks:
            path = locate(expert)
            module, function = expert.loader.split(":")
            with quiet_libraries():
                loader = getattr(importlib.import_module(f"{__package__}.backbones.{module}"), function)
                with checkpoint_errors(expert, path):
                    # On a lane, weights are packed and rounded alike whatever the process's thread count.
                    _networks[key] = lanes().executor.submit(loader, expert, path, runtime).result()
            if runtime.device.type == "cuda":
                torch.cuda.synchronize()  # the other lane's stream must find the weights complete
        return _networks[key]


def unload() -> None:
    """Free the networks and the decoder processes."""
    from acp_retrieval.features.decoding.pool import stop_idle_decoders

    stop_idle_decoders()
    if _networks:
        import torch

        _networks.clear()
        torch.cuda.empty_cache()
