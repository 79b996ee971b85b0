"""Carries the user's own modules to workers that share no disk with the driver.

Ray refuses local `py_modules` after a caller's `ray.init`, and a module pickled by value fails imports in functions.
"""

import ast
import importlib
import pkgutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Self

from fedmeta.training.plugins.finding import Plugins


@dataclass(frozen=True)
class Shipment:
    """The modules of `module:name` plug-ins that lie in the folders, and those there that they import.

    No other file travels: the folders may hold anything.
    """

    modules: frozenset[str]
    folders: tuple[str, ...]
    sources: dict[str, bytes]
    """By their paths within a folder."""

    @classmethod
    def of(cls, plugins: Plugins) -> Self:
        modules = frozenset(name.partition(":")[0].partition(".")[0] for name in plugins.allowed if ":" in name)
        return cls(modules, plugins.folders, _gather(modules, plugins.folders))

    def unload(self, spare: Path) -> None:
        """Make the modules importable by the driver's folders. `spare` overlays those, unless they are here as sent."""
        if _gather(self.modules, self.folders) != self.sources:
            for name, source in self.sources.items():
                (spare / name).parent.mkdir(parents=True, exist_ok=True)
                (spare / name).write_bytes(source)
            for folder in self.folders:
                sys.path_importer_cache[folder] = _Overlay(str(spare), folder)
        sys.path.extend(folder for folder in self.folders if folder not in sys.path)
        importlib.invalidate_caches()


class _Overlay:
    """Finds modules for one of the driver's folders, the shipped ones first.

    This node may hold older copies at that path, and Ray, the plug-ins and the scoring jobs all look there.
    """

    def __init__(self, *folders: str) -> None:
        self._finders = [finder for folder in folders if (finder := pkgutil.get_importer(folder))]

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        return next(filter(None, (finder.find_spec(fullname, target) for finder in self._finders)), None)

    def invalidate_caches(self) -> None:
        for finder in self._finders:
            getattr(finder, "invalidate_caches", lambda: None)()


def _gather(modules: Iterable[str], folders: Sequence[str]) -> dict[str, bytes]:
    sources: dict[str, bytes] = {}
    wanted, seen = set(modules), {"fedmeta"}
    while wanted := wanted - seen:
        seen.add(module := wanted.pop())
        for folder, file in _files_of(module, folders):
            wanted.update(_imports(sources.setdefault(file.relative_to(folder).as_posix(), file.read_bytes())))
    return sources


def _files_of(module: str, folders: Sequence[str]) -> Iterator[tuple[Path, Path]]:
    if (found := PathFinder.find_spec(module, list(folders))) is None:
        return
    if found.submodule_search_locations is not None:
        packages = [Path(each) for each in found.submodule_search_locations]
        yield from ((package.parent, file) for package in packages for file in package.rglob("*.py") if file.is_file())
    elif found.origin and found.origin.endswith(".py"):
        yield Path(found.origin).parent, Path(found.origin)


def _imports(source: bytes) -> Iterator[str]:
    """Those inside functions too. A relative import stays within its package, which travels whole."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return  # It matters only if a worker imports it, and then Python says where the fault is.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
