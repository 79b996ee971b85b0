"""From a plug-in's name to its code."""

import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

from fedmeta.errors import FedmetaError
from fedmeta.models.language import LanguageTask
from fedmeta.models.settings import BUILT_IN_MODELS
from fedmeta.plugin_names import NamedObject
from fedmeta.training.optimizers import OPTIMIZERS

Plugin = Callable[..., Any]
AnyTask = TypeVar("AnyTask")


class PluginError(FedmetaError):
    """The message names the plug-in."""


@contextmanager
def blaming(plugin: str) -> Iterator[None]:
    """Name the plug-in in whatever its code raises."""
    try:
        yield
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(f"the {plugin} failed with {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class Plugins:
    """The names that a host lets a plan use, besides the built-in ones. Nothing else is ever imported."""

    allowed: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    """Searched before the installed packages."""

    def optimizer(self, name: str) -> Plugin:
        if name in OPTIMIZERS:
            return OPTIMIZERS[name]
        return self._find(name, "optimizer", "fedmeta.optimizers", [*OPTIMIZERS])

    def clipping_rule(self, name: str) -> Plugin:
        return self._find(name, "clipping rule", "fedmeta.clipping_rules", [])

    def with_model(self, task: AnyTask) -> AnyTask:
        """The task, able to build its model if that is a factory's. Whichever process builds it imports it."""
        if not isinstance(task, LanguageTask) or task.model.is_built_in:
            return task
        model = task.model.model_copy(update={"name": _ModelName(str(task.model.name), self)})
        return task.model_copy(update={"model": model})

    def model(self, name: str) -> Plugin:
        return self._find(name, "model", "fedmeta.models", [*BUILT_IN_MODELS])

    def _find(self, requested: str, kind: str, group: str, built_in: list[str]) -> Plugin:
        if requested not in self.allowed:
            raise PluginError(f"the {kind} {requested!r} is not one that this client allows")
        name = self.allowed[self.allowed.index(requested)]
        if isinstance(name, NamedObject):
            return name.target
        installed = entry_points(group=group)
        if ":" not in name and name not in installed.names:
            choices = [*built_in, *sorted(installed.names), '"module:name"']
            raise PluginError(f"there is no {kind} {name!r}; the choices are {', '.join(choices)}")
        with blaming(f"import of the {kind} {name!r}"):
            found: Plugin = self._import(name) if ":" in name else installed[name].load()
        return found

    def _import(self, name: str) -> Any:
        invalidate_caches()
        self._refuse_namesake(name.partition(":")[0].partition(".")[0])
        # The folders stay at the end of the path, for what the plug-in imports later.
        sys.path.extend(folder for folder in self.folders if folder not in sys.path)
        sys.path[:0] = self.folders
        try:
            return pkgutil.resolve_name(name)
        finally:
            for folder in self.folders:
                sys.path.remove(folder)

    def _refuse_namesake(self, module: str) -> None:
        """Python would silently use the module that it imported first, such as another scenario's."""
        wanted = PathFinder.find_spec(module, list(self.folders))
        if module in sys.modules and wanted is not None and wanted.origin is not None:
            imported = getattr(sys.modules[module], "__file__", None)
            if imported is None or Path(imported).resolve() != Path(wanted.origin).resolve():
                raise ImportError(f"another module named {module!r} is already imported; rename {wanted.origin}")


class _ModelName(NamedObject):
    """Looks its factory up when it is used, since a worker can import that only with the host's folders."""

    _plugins: Plugins

    def __new__(cls, name: str, plugins: Plugins) -> "_ModelName":
        result = super().__new__(cls, name)
        result._plugins = plugins
        return result

    def __getnewargs__(self) -> tuple[str, Plugins]:  # type: ignore[override]
        return str(self), self._plugins

    @property
    def target(self) -> Plugin:  # type: ignore[override]
        return self._plugins.model(self)
