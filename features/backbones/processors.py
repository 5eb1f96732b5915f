"""How the settings of a transformers image processor resize, crop and normalise a picture."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from PIL.Image import Resampling

from acp_retrieval.features.decoding.pieces import View


class Preprocessing(NamedTuple):
    view: View
    mean: Sequence[float]
    std: Sequence[float]


def preprocessing(settings: Mapping[str, Any]) -> Preprocessing:
    """`settings` are complete: the processor's defaults have been filled in."""
    size = settings["size"]
    resize = size.get("shortest_edge") or (size["height"], size["width"])
    if settings.get("do_center_crop"):
        crop = (settings["crop_size"]["height"], settings["crop_size"]["width"])
    else:
        crop = (resize, resize) if isinstance(resize, int) else resize
    view = View(resize, crop, Resampling(settings["resample"]).name.lower(), round_down=True)
    mean, std = (settings["image_mean"], settings["image_std"]) if settings["do_normalize"] else (0, 1)
    gain = 255 * (settings["rescale_factor"] if settings["do_rescale"] else 1)  # on pixels in [0, 1]
    return Preprocessing(view, _per_channel(mean, gain), _per_channel(std, gain))


def _per_channel(values: float | Sequence[float], gain: float) -> list[float]:
    return [value / gain for value in (values if isinstance(values, Sequence) else [values] * 3)]
