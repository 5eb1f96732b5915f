"""Named choices of backbones."""

from typing import NamedTuple

ALIGNED_EXPERT = "siglip"
ALIGNED_TEXT_ENCODER = "siglip-text"


class Preset(NamedTuple):
    experts: tuple[str, ...]
    sentence_transformer: str


PRESETS = {
    "paper": Preset(("resnext101", "places365", "r2plus1d"), "all-mpnet-base-v2"),
    "compact": Preset(("resnet50", "dinov2"), "all-MiniLM-L6-v2"),
    "siglip": Preset((ALIGNED_EXPERT,), "all-MiniLM-L6-v2"),
}
