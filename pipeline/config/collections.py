"""Naming a domain's folders. An item's id starts with its folder's name, unless that is the only folder."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from acp_retrieval.pipeline.catalogue.files.litter import reaches


def outermost(folders: Sequence[Path]) -> list[Path]:
    """Without those whose files another of them holds."""
    real = {folder: _real(folder) for folder in folders}
    return [
        folder
        for folder, inner in real.items()
        if not any(outer != inner and reaches(outer, inner) for outer in real.values())
    ]


def name_folders(folders: Sequence[Path]) -> dict[Path, str]:
    """Each by its own name, and equal names with the folders above: `2023-photos` and `2024-photos`."""
    first: dict[Path, Path] = {}
    for folder in folders:
        first.setdefault(_real(folder), folder)
    depths = dict.fromkeys(first.values(), 1)
    while True:
        names = {folder: "-".join(folder.parts[1:][-depth:]) or "root" for folder, depth in depths.items()}
        counts = Counter(name.casefold() for name in names.values())
        alike = [folder for folder, name in names.items() if counts[name.casefold()] > 1]
        if not (deeper := [folder for folder in alike if depths[folder] < len(folder.parts)]):
            break
        depths |= {folder: depths[folder] + 1 for folder in deeper}
    names |= {folder: f"{names[folder]}-{number}" for number, folder in enumerate(alike, start=1)}
    return {folder: names[first[_real(folder)]] if len(names) > 1 else "" for folder in folders}


def collections_of(names: dict[Path, str]) -> dict[str, Path]:
    """In order of name, and a folder that is given twice as it was first."""
    return dict(sorted({name: folder for folder, name in reversed(names.items())}.items()))


def _real(folder: Path) -> Path:
    return Path(os.path.realpath(folder))
