"""Named choices of backbones, and the defaults that must be known before a config is read."""

from typing import NamedTuple

DEFAULT_CONFIG = "acp.yaml"
DEFAULT_PRESET = "siglip2"


class Preset(NamedTuple):
    experts: tuple[str, ...]
    sentence_transformer: str
    zero_shot: bool = False  # whether it can search without a source


PRESETS = {
    "siglip2": Preset(("siglip2",), "all-MiniLM-L6-v2", zero_shot=True),
    "siglip": Preset(("siglip",), "all-MiniLM-L6-v2", zero_shot=True),
    "compact": Preset(("resnet50", "dinov2"), "all-MiniLM-L6-v2"),
    "paper": Preset(("resnext101", "places365", "r2plus1d"), "all-mpnet-base-v2"),
}
