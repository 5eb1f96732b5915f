"""A folder of the user's files, as a collection."""

import os
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from acp_retrieval.features.files import MediaFile


class Availability(Enum):
    PRESENT = "present"
    OFFLINE = "offline"  # its whole folder is out of reach, as when a drive is unplugged
    GONE = "gone"


@dataclass(frozen=True)
class Folder:
    """A file's name is its path under `root`, with `/` between the parts."""

    root: Path

    def path(self, name: str) -> Path:
        """Where a file is, to show to the user."""
        return self.root / name

    def file(self, name: str) -> MediaFile:
        return MediaFile(f"{self.root}/{name}")

    def availability(self, name: str) -> Availability:
        """Whether a file is there at this moment. Reads none of it."""
        with suppress(PermissionError):  # it is there, and opening it says what is wrong
            try:
                self.path(name).stat()
            except (FileNotFoundError, NotADirectoryError):
                beside = Path(os.path.realpath(self.path(name))).parent  # a link may lead to another drive
                return Availability.GONE if any(beside.glob("*")) else Availability.OFFLINE
        return Availability.PRESENT
