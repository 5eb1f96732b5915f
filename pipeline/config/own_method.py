"""A training method of the user's own: finding its source without running it, and importing it."""

import ast
import importlib
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from acp_retrieval.errors import UserError, did_you_mean
from acp_retrieval.features.files import digest, file_digest
from acp_retrieval.models.settings import is_import_path


@dataclass(frozen=True)
class OwnMethod:
    path: str  # as `train.method` gives it
    root: Path  # the folder from which `module` is imported
    module: str
    files: dict[str, Path]  # by module: its own, and those of the user's that it imports. Empty if it is lost

    def fingerprint(self) -> str:
        return digest({module: file_digest(file) for module, file in self.files.items()})

    @contextmanager
    def imported(self) -> Iterator[Any]:
        """Yield the method as its files have it now, even if this process has imported them before."""
        if self.module not in self.files:
            raise UserError(
                f"`train.method: {self.path}`: there is no module `{self.module}` in {self.root}, and none "
                "is installed. Paths start from the config file's folder."
            )
        ours = {name.partition(".")[0] for name in self.files}
        earlier = _take_modules(ours)
        sys.path.insert(0, str(self.root))
        # Python would take a file that is edited twice within a second from its stale bytecode.
        wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            yield self._import()
        finally:
            sys.dont_write_bytecode = wrote_bytecode
            sys.path.remove(str(self.root))
            _take_modules(ours)
            sys.modules.update(earlier)

    def _import(self) -> Any:
        importlib.invalidate_caches()
        try:
            module = importlib.import_module(self.module)
        except (ImportError, SyntaxError) as error:
            raise UserError(f"`train.method: {self.path}` cannot be imported: {error}.") from error
        name = self.path.rpartition(":")[2]
        if not callable(method := getattr(module, name, None)):
            raise UserError(
                f"`train.method: {self.path}`: {self.files[self.module]} has no function or class `{name}`."
                f"{did_you_mean(name, vars(module))}"
            )
        return method


def find_own_method(path: str, folder: Path) -> OwnMethod | None:
    """Look for `module:name` or `file.py:name` in `folder`, and then among the installed packages.

    Returns None for a built-in method.
    """
    if not is_import_path(path):
        return None
    module, root, only = path.rpartition(":")[0], folder, None
    if module.endswith(".py"):
        file = folder / Path(module).expanduser()
        module, root = file.stem, file.parent
    elif not _file_of(module, folder) and (installed := _installed_root(package := module.partition(".")[0])):
        root, only = installed, package  # its neighbours there are other people's libraries
    files: dict[str, Path] = {}
    wanted = [module]
    while wanted:
        name = wanted.pop()
        package = name.partition(".")[0]
        if name not in files and package != "acp_retrieval" and only in (None, package):
            wanted += filter(None, [name.rpartition(".")[0]])
            if found := _file_of(name, root):
                files[name] = found
                wanted += _imports(name, found)
    return OwnMethod(path, root, module, files)


def imported_method(path: str, folder: Path) -> AbstractContextManager[Any]:
    """`OwnMethod.imported`, which for a built-in method yields None."""
    method = find_own_method(path, folder)
    return method.imported() if method else nullcontext()


def _file_of(module: str, root: Path) -> Path | None:
    place = root.joinpath(*module.split("."))
    return next(filter(Path.is_file, (place / "__init__.py", place.with_name(f"{place.name}.py"))), None)


def _installed_root(package: str) -> Path | None:
    with suppress(ValueError):  # as for a notebook's `__main__`
        if spec := find_spec(package):
            places = spec.submodule_search_locations or [spec.origin or ""]
            return next((Path(place).parent for place in places if place), None)
    return None


def _imports(module: str, file: Path) -> Iterator[str]:
    """Yield every name that the file imports and that may be a module. Importing it reports any mistake."""
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    with suppress(SyntaxError, ImportError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{origin}.{alias.name}" for alias in node.names)


def _take_modules(packages: set[str]) -> dict[str, Any]:
    """Remove these packages from `sys.modules`, with their submodules, and return what was there."""
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}
