"""Refuses a task that remembers the rows it has seen, by which one record could change all the others."""

import operator
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import CellType, FunctionType
from typing import Any

from fedmeta.errors import InputError

_COLLECTIONS = (list, set, deque)


@contextmanager
def without_memory(task: object, work: str) -> Iterator[None]:
    """Watches the attributes and plain containers of the task, its classes, their modules and their closures.

    It undoes a change, since a table that one attempt had filled would stand still in the next.
    """
    watched = _reachable(task)
    try:
        yield
    finally:
        changed = [_restore(holder, before) for holder, before in watched]
    if any(changed):
        raise InputError(
            f"the task's {work} changes what the task, its class or its module holds, so it may depend on the rows "
            "before it, and then none is private; use constants, and set them in __init__"
        )


def _reachable(task: object) -> list[tuple[Any, dict[Any, Any]]]:
    modules = {each.__module__ for each in type(task).__mro__[:-1]}
    seen: dict[int, Any] = {}
    watched, waiting = [], list[Any]([task])
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)], kind = value, type(value)
        if issubclass(kind, (dict, *_COLLECTIONS)) or (issubclass(kind, type) and value.__module__ in modules):
            watched.append((value, contents := _contents(value)))
            waiting += [*contents.values(), *(value.__mro__ if isinstance(value, type) else ())]
        elif issubclass(kind, tuple):
            waiting += value
        elif kind in (staticmethod, classmethod):
            waiting.append(value.__func__)
        elif kind is FunctionType and value.__module__ in modules:
            cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
            waiting += [value.__globals__, value.__defaults__, value.__kwdefaults__, *cells]
        elif kind.__module__ in modules and hasattr(value, "__dict__"):
            waiting += [kind, vars(value)]
    return watched


def _contents(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, _COLLECTIONS):
        return dict(enumerate(holder))
    items = (vars(holder) if isinstance(holder, type) else holder).items()
    # Python keeps notes of its own under such names, as of the warnings that it has shown.
    return {key: value for key, value in items if not (isinstance(key, str) and key.startswith("__"))}


def _restore(holder: Any, before: dict[Any, Any]) -> bool:
    """Whether it had changed."""
    now = _contents(holder)
    changed = [key for key in before | now if key not in before or key not in now or before[key] is not now[key]]
    if changed and isinstance(holder, _COLLECTIONS):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(before.values())
    else:
        put: Any = setattr if isinstance(holder, type) else operator.setitem
        drop: Any = delattr if isinstance(holder, type) else operator.delitem
        for key in changed:
            put(holder, key, before[key]) if key in before else drop(holder, key)
    return bool(changed)
