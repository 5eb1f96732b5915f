"""Where published weights come from, which version of them is meant, and where they are kept."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from acp_retrieval.features.weights.digests import sha256
from acp_retrieval.features.weights.folders import is_whole_model


@dataclass(frozen=True)
class Hub:
    """Files of a Hugging Face repository. With none named, it is all that the model's library needs."""

    repository: str
    files: tuple[str, ...] = ()
    revision: str | None = None  # a commit; None is whichever `main` was when it was downloaded

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}"

    def cached(self) -> Path | None:
        """The folder in Hugging Face's cache that holds the files, if they are all there."""
        from huggingface_hub.constants import HF_HUB_CACHE  # its lookup functions are slow to import

        home = Path(HF_HUB_CACHE, "models--" + self.repository.replace("/", "--"))
        main = home / "refs" / "main"
        revision = self.revision or (main.read_text().strip() if main.is_file() else None)
        if revision is None:
            return None
        folder = home / "snapshots" / revision
        whole = (
            all((folder / name).is_file() for name in self.files) if self.files else is_whole_model(folder)
        )
        return folder if whole else None

    def provenance(self) -> dict[str, str] | None:
        if self.revision:
            return {"revision": self.revision}
        return {"revision": folder.name} if (folder := self.cached()) else None

    def pinned(self, provenance: Mapping[str, str]) -> "Hub":
        return replace(self, revision=provenance.get("revision", self.revision))


@dataclass(frozen=True)
class Url:
    """One checkpoint file on the web."""

    url: str
    sha256: str | None = None

    @property
    def path(self) -> Path:
        """Its place in torch's own cache, so that a copy fetched by torch.hub is found."""
        cache_home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        torch_home = Path(os.environ.get("TORCH_HOME") or Path(cache_home, "torch")).expanduser()
        return torch_home / "hub" / "checkpoints" / self.url.rpartition("/")[2]

    @property
    def expected_hash(self) -> str:
        """How the file's SHA-256 must begin. By torch.hub's convention, a file's name may end in that."""
        named = re.search(r"-([0-9a-f]{8,})\.", self.path.name)
        return self.sha256 or (named[1] if named else "")

    def cached(self) -> Path | None:
        return self.path if self.path.is_file() else None

    def provenance(self) -> dict[str, str] | None:
        if self.sha256:
            return {"sha256": self.sha256}
        return {"sha256": sha256(self.path)} if self.cached() else None

    def pinned(self, provenance: Mapping[str, str]) -> "Url":
        return replace(self, sha256=provenance.get("sha256", self.sha256))
