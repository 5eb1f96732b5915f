"""What lies among a user's media without being part of it: bins, snapshots, previews and caches."""

from pathlib import Path

# In lower case. Besides these, every name that starts with a dot.
_IGNORED = frozenset(
    {
        *("__macosx", "network trash folder", "temporary items", "thevolumesettingsfolder"),
        *("$recycle.bin", "recycler", "system volume information", "thumbs.db", "lost+found"),
        *("@eadir", "#recycle", "#snapshot", "@sharesnap", "@tmp", "@synologydrive"),  # Synology, Asustor
        *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP
        *("~snapshot", "~snapsht", "trashbox"),  # NetApp, Buffalo
        *("ipod photo cache", "adobe premiere pro video previews", "adobe premiere pro preview files"),
    }
)
_STARTS = (".", "@gmt-")  # Windows' previous versions
_ENDINGS = (".lrdata",)  # Lightroom's previews

# Libraries of Photos, iPhoto, Aperture and Capture One, which hold each photo in several sizes.
_PHOTO_LIBRARIES = (
    *(".photoslibrary", ".photolibrary", ".migratedphotolibrary", "iphoto library"),
    *(".aplibrary", ".migratedaplibrary", ".cocatalog"),
)
_ORIGINALS = ("originals", "masters")
_FILM_LIBRARIES = (".fcpbundle", ".imovielibrary")
_RENDERED = ("render files", "transcoded media", "analysis files", "__trash", "__temp")


def not_ignored(folder: str, names: list[str]) -> list[str]:
    """Those of the `names` in a folder, given by its real path, that are worth looking at."""
    folder = folder.lower()
    if folder.endswith(_PHOTO_LIBRARIES) and _is_library(folder, names):
        return [name for name in names if name.lower() in _ORIGINALS]
    ignored = (
        _IGNORED.union(_RENDERED) if any(f"{end}/" in f"{folder}/" for end in _FILM_LIBRARIES) else _IGNORED
    )
    return [
        name
        for name in names
        if not ((lower := name.lower()) in ignored or lower.startswith(_STARTS) or lower.endswith(_ENDINGS))
    ]


def reaches(outer: Path, inner: Path) -> bool:
    """Whether a listing of `outer` takes in `inner`. Both are real paths."""
    steps = (path for path in (inner, *inner.parents) if outer in path.parents)
    return inner.is_relative_to(outer) and all(not_ignored(str(path.parent), [path.name]) for path in steps)


def _is_library(folder: str, names: list[str]) -> bool:
    """An old iPhoto library has no suffix, and a folder of exported photos may have its name."""
    return not folder.endswith("iphoto library") or any(name.lower() in _ORIGINALS for name in names)
