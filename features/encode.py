"""Files and captions in, vectors out. Importing this loads no library; the first call does."""

import importlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from acp_retrieval.errors import UserError
from acp_retrieval.features.decoding.pieces import Failure, Piece, Sampling
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.machine import Machine
from acp_retrieval.features.weights.download import locate, locate_borrowed, quiet_libraries
from acp_retrieval.features.weights.support import require_supported

if TYPE_CHECKING:
    import numpy as np

    from acp_retrieval.features.frames import PieceVectors
    from acp_retrieval.features.kernels.runtime import Runtime

_networks: dict[tuple[Expert, Runtime, str, bool], Any] = {}
_loading = threading.Lock()


def fetch(experts: Iterable[Expert]) -> None:
    """Download whichever weights are not on this machine yet."""
    for expert in experts:
        locate_borrowed(expert, locate(expert))


def pin(expert: Expert) -> Expert:
    """The expert, fixed to the weights that it has now. They are downloaded if need be."""
    return expert.pinned(provenance(expert))


def machine(device: str) -> Machine:
    """The device and precisions that the config's `device` gives here. The first call tests them."""
    from acp_retrieval.features.kernels.trials import usable_machine

    return usable_machine(device)


def resolve_precision(expert: Expert, requested: str, device: str = "auto") -> str:
    """The precision in which this machine runs the expert."""
    found = machine(device)
    if requested == "int8" and requested not in found.precisions:
        cause = " ".join(found.notes) or "It runs only on x86 processors with AVX2, and not on a GPU."
        raise UserError(f"`precision: int8` cannot be used. {cause} Use `precision: auto` on this machine.")
    return found.precision(expert, requested)


def encode_media(
    pieces: Sequence[Piece],
    experts: Sequence[Expert],
    sampling: Sampling,
    precision: str,
    device: str = "auto",
) -> Iterator[PieceVectors | Failure]:
    """For each piece in order, every expert's mean vector over its frames or clips, float32 (D,).

    A video-only expert gives nothing for an image.
    """
    from acp_retrieval.features.batching import stream_features
    from acp_retrieval.features.kernels.onednn import retrying

    any_video = any(piece.video for piece in pieces)
    needed = [expert for expert in experts if pieces and (any_video or not expert.video_only)]
    networks = retrying(lambda: {expert.name: load(expert, precision, device) for expert in needed})
    return stream_features(pieces, networks, sampling)


def encode_texts(texts: Sequence[str], encoder: Expert, precision: str, device: str = "auto") -> np.ndarray:
    """Float32 (len(texts), D). A repeated text is encoded once."""
    import numpy as np
    import torch

    from acp_retrieval.features.kernels.inference_threads import threads_for
    from acp_retrieval.features.kernels.onednn import retrying

    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}

    def run() -> np.ndarray:
        network = load(encoder, precision, device)
        threads = threads_for(torch.device(machine(device).device))
        return threads.run(lambda: network(list(rows) or [""]))  # even no texts have a width

    vectors = retrying(run)
    if not np.isfinite(vectors).all():
        used = resolve_precision(encoder, precision, device)
        if used not in encoder.faithful:
            raise UserError(
                f"{encoder.name} overflows in {used}. Set `precision: auto`, which runs each model in a "
                "precision that is safe for it, and keeps the features of the pictures."
            )
        raise UserError(f"{encoder.name} gave NaN features in {used}. Check its weights.")
    return vectors[[rows[text] for text in texts]]


def cut_texts(texts: Sequence[str], encoder: Expert, precision: str, device: str = "auto") -> list[bool]:
    """Whether each text is longer than the encoder's limit, so that its end is ignored."""
    from acp_retrieval.features.kernels.onednn import retrying

    return retrying(lambda: load(encoder, precision, device)).cut(list(texts)) if texts else []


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


def load(expert: Expert, precision: str, device: str = "auto") -> Any:
    """The expert's `VisualNetwork` or `TextEncoder`. It stays loaded for later calls."""
    import torch

    from acp_retrieval.features.kernels.inference_threads import threads_for
    from acp_retrieval.features.kernels.runtime import Runtime
    from acp_retrieval.features.weights.checkpoints import checkpoint_errors

    runtime = Runtime(torch.device(machine(device).device), resolve_precision(expert, precision, device))
    expert = pin(expert)
    # A local checkpoint may have been replaced, and oneDNN's operators given up.
    key = (expert, runtime, expert.spec()["weights"], runtime.onednn)
    with _loading:
        if key not in _networks:
            path = locate(expert)
            module, function = expert.loader.split(":")
            with quiet_libraries():
                require_supported(expert, path)
                loader = getattr(importlib.import_module(f"{__package__}.backbones.{module}"), function)
                with checkpoint_errors(expert, path):
                    _networks[key] = threads_for(runtime.device).load(lambda: loader(expert, path, runtime))
        return _networks[key]


def unload() -> None:
    """Free the networks and the decoder processes."""
    from acp_retrieval.features.decoding.pool import stop_idle_decoders

    stop_idle_decoders()
    if _networks:
        import torch

        _networks.clear()
        torch.cuda.empty_cache()
