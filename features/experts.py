"""What an expert is: its weights, licence and cost. Importing it loads no library."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from acp_retrieval.features.weights.folders import Hub, Url, local_digest, query_prompt, settings_digest

PRECISIONS = ("auto", "float32", "bfloat16", "float16", "int8")

# Raise this when a change to decoding, sampling or a network moves the vectors.
VERSION = 1

FLOATS = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Expert:
    """A pretrained network that turns pictures, clips or captions into vectors."""

    name: str
    loader: str  # "module:function" in features.backbones
    source: Hub | Url | None  # None for a model that is only a folder on this machine
    preprocessing: str
    licence: str
    gflops: float  # per frame, clip or caption
    video_only: bool = False
    quantisable: bool = False  # whether it has an int8 form
    faithful: tuple[str, ...] = FLOATS  # precisions that `auto` may use, most exact first
    weights: Path | None = None  # a local checkpoint that replaces `source`
    text_tower: Expert | None = None  # of an image-text model, with the same weights
    table: str | None = None  # its name in the store, where `name` is a path that may change
    timm_name: str | None = None  # with its tag
    prompt: str | None = ""  # put before each text; None stands for the model's own
    settings_files: tuple[str, ...] = ()  # patterns of what its loader reads beside local `weights`
    settings_hash: str | None = None  # of those files, once it is pinned

    def spec(self) -> dict[str, Any]:
        """The fields that name the expert's table in the store. Its rows may differ in `provenance`."""
        return {
            "name": self.table or self.name,
            "weights": f"xxh3:{local_digest(self.weights)}" if self.weights else self.published.url,
            "preprocessing": self.preprocessing,
            "version": VERSION,
        }

    def provenance(self) -> dict[str, str] | None:
        """What moves the vectors but is not in the spec. None until the weights have been downloaded.

        That is the version of published weights, or the settings and tokeniser beside local ones.
        """
        if self.weights:
            settings = self.settings_hash or settings_digest(self.weights, self.settings_files)
            found: dict[str, str] | None = {"settings": settings} if settings else {}
        else:
            found = self.published.provenance()
        prompt = self.prompt
        if prompt is None and (folder := self.weights or self.published.cached()):
            prompt = query_prompt(self.name, folder)
        return found | {"prompt": prompt} if found is not None and prompt else found

    def identity(self) -> dict[str, Any]:
        """Everything that affects the expert's vectors, except sampling and precision."""
        return self.spec() | {"provenance": self.provenance()}

    def pinned(self, provenance: Mapping[str, str]) -> Expert:
        """The same expert and text tower, fixed to the weights that `provenance` describes."""
        shared = {key: value for key, value in provenance.items() if key != "settings"}  # by both towers
        return replace(
            self,
            source=self.source and self.source.pinned(provenance),
            text_tower=self.text_tower and self.text_tower.pinned(shared),
            prompt=provenance.get("prompt", ""),
            settings_hash=provenance.get("settings"),
        )

    @property
    def published(self) -> Hub | Url:
        """The source of an expert that has no local `weights`."""
        assert self.source is not None
        return self.source

    def pending_download(self) -> str | None:
        """The address that loading would download from, or None if the weights are on this machine."""
        return None if self.weights or self.published.cached() else self.published.url

    def accepted_precisions(self, requested: str) -> tuple[str, ...]:
        """The precisions of stored rows that satisfy a request, best first."""
        automatic = requested == "auto" or (requested == "int8" and not self.quantisable)
        return self.faithful if automatic else (requested,)
