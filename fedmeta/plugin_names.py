"""How a scenario names a plug-in, and how an error does."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import BeforeValidator, JsonValue, PlainValidator

from fedmeta.errors import FedmetaError


class PluginError(FedmetaError):
    """The message names the plug-in."""


@contextmanager
def blaming(plugin: str, kind: type[FedmetaError] = PluginError) -> Iterator[None]:
    """Name the plug-in in whatever its code raises."""
    try:
        yield
    except kind:
        raise
    except (Exception, SystemExit) as error:
        raise kind(f"the {plugin} failed with {type(error).__name__}: {error}") from error


class NamedObject(str):
    """A plug-in that was passed from Python, or that its host has found. Files and messages get only its name."""

    target: Callable[..., Any]


def named(name: str, target: Callable[..., Any]) -> NamedObject:
    result = NamedObject(name)
    result.target = target
    return result


def _name_of(plugin: object) -> str:
    if isinstance(plugin, str) and plugin:
        return plugin
    if not callable(plugin):
        raise ValueError(f'{plugin!r} is no plug-in; give a name such as "module:Class" or, from Python, the class')
    described = plugin if hasattr(plugin, "__qualname__") else type(plugin)
    return named(f"{described.__module__}:{described.__qualname__}", plugin)


def _as_in_a_message(options: object) -> object:
    try:
        return json.loads(json.dumps(options, allow_nan=False))
    except (TypeError, ValueError):
        raise ValueError("options may hold only finite numbers, text, true, false, lists and tables") from None


PluginName = Annotated[str, PlainValidator(_name_of)]
Options = Annotated[dict[str, JsonValue], BeforeValidator(_as_in_a_message)]
