"""Runs a user's `TableTask` as a task. It takes none of the shortcuts that a built-in task may."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedmeta.data.checks.memory import without_memory
from fedmeta.data.federation.loaded import Federation
from fedmeta.data.federation.row_loader import RowLoader, layout_of
from fedmeta.data.readers.layout import Layout
from fedmeta.data.readers.rows import SourceRows
from fedmeta.data.readers.sources import find_source
from fedmeta.data.settings import is_built_in
from fedmeta.errors import FedmetaError, InputError
from fedmeta.models.factory import checked_model
from fedmeta.models.settings import Architecture
from fedmeta.plugin_names import NamedObject, Options, PluginName, blaming
from fedmeta.tasks.scoreboard import MODEL_SCORES
from fedmeta.tasks.table import TableTask
from fedmeta.tasks.task import (
    Batch,
    Counts,
    ScoredClient,
    Task,
    TaskTables,
    device_of,
    mean_over_slots,
    seeded_model,
    whole_batch,
)

_TEXT_KEYS = ("text_column", "vocabulary", "window", "tokenizer", "public", "sliding_windows")
# The widths inside the model are unknown.
_VALUES_PER_EXAMPLE = 4096
_EXAMPLES_TRIED = 256


class PluginTask(Task):
    kind: Literal["plugin"] = "plugin"
    name: PluginName
    options: Options
    scores: tuple[str, ...] = ()
    """The names of its further measures."""
    plugin_kind = "task"
    unused_keys: ClassVar[Mapping[str, str]] = {
        **{f"model.{key}": "the task builds its own model" for key in Architecture.model_fields},
        **{f"data.{key}": "the task reads and encodes its own columns" for key in _TEXT_KEYS},
        **dict.fromkeys(("client.adafest", "client.embedding_rows"), "the task names no embedding table"),
    }

    @classmethod
    def _named_in(cls, tables: TaskTables) -> Self:
        return cls(name=tables.task.name or "", options=tables.task.options)

    @classmethod
    def layout(cls, tables: TaskTables) -> Layout:
        return layout_of(tables.data, cls._named_in(tables)._own.columns, whole=True)

    @classmethod
    def load(cls, tables: TaskTables, *, protected: bool, hold_out_clients: bool) -> Federation:
        """It scores every example once, so that one which the model cannot take shows before any budget is spent."""
        task, data = cls._named_in(tables), tables.data
        if is_built_in(data.source):
            raise InputError(f"data.source is {data.source!r}, and a task of your own reads a file of yours")
        source = find_source(data.source, "data.source")
        loader = RowLoader(
            SourceRows(source, layout_of(data, task._own.columns)), source, data, hold_out_clients, protected
        )
        loaded = loader.as_examples(partial(_made, task._target, json.dumps(task.options)), task.canary().numpy())
        model, made_up = seeded_model(task, seed=0), task.odd_windows().numpy()
        with without_memory(task._own, "loss or score of an example"):
            task._means(model, made_up)
            for client in (*loaded.public, *loaded.training, *loaded.validation, *loaded.test):
                windows = loaded.records(client).windows
                for piece in np.array_split(windows, -(-len(windows) // _EXAMPLES_TRIED)) if len(windows) else ():
                    task._means(model, piece, f", on an example of the client {client!r},")
        return loaded

    @classmethod
    def of(cls, tables: TaskTables, federation: Federation) -> Self:
        task = cls._named_in(tables)
        with task._blamed(), torch.no_grad():
            names = sorted(task._own.scores(seeded_model(task, seed=0), task.odd_windows()))
        return task.model_copy(update={"scores": tuple(names)})

    @property
    def plugin(self) -> str:
        return self.name

    def with_plugin(self, name: str) -> Self:
        return self.model_copy(update={"name": name})

    def build_model(self) -> nn.Module:
        with self._blamed():
            return checked_model(self._own.build_model(), self.name)

    def losses(self, model: nn.Module, batch: Batch) -> Tensor:
        windows, present = (each.to(device_of(model)) for each in batch)
        examples = windows.flatten(0, 1)
        if not present.all():  # Zeros may be no example, and even a masked NaN would spoil its record's gradient.
            examples = examples.index_put((~present.flatten(),), self.canary().to(examples))
        return mean_over_slots(
            self._one_each("loss", self._own.losses(model, examples), examples).view_as(present), present
        )

    def values_per_window(self) -> int:
        return _VALUES_PER_EXAMPLE

    @property
    def measures(self) -> tuple[str, ...]:
        return ("loss", *self.scores)

    def score(self, model: nn.Module, client: ScoredClient) -> Counts:
        return {**self._means(model, client.later), "clients": 1} if len(client.later) else {}

    @torch.no_grad()
    def _means(self, model: nn.Module, windows: NDArray[Any], where: str = "") -> Counts:
        examples = torch.tensor(windows)
        with self._blamed(where):
            values = {**self._own.scores(model, examples), "loss": self._own.losses(model, examples)}
        return {name: float(self._one_each(name, each, examples).double().mean()) for name, each in values.items()}

    def own_baselines(self) -> Mapping[str, Callable[[ScoredClient], nn.Module]]:
        def fitted(fit: Callable[[Tensor], nn.Module], client: ScoredClient) -> nn.Module:
            with blaming(f"task {self.name!r}"):
                return fit(torch.tensor(client.earlier)) if len(client.earlier) else seeded_model(self, seed=0)

        with self._blamed(", asked for a dict of its baselines,"):
            return {name: partial(fitted, fit) for name, fit in self._own.baselines().items()}

    def made_up_windows(self, count: int, random: torch.Generator) -> Tensor:
        with self._blamed():
            examples = self._own.made_up_examples(count, random)
            if not isinstance(examples, Tensor) or examples.numpy().shape[:1] != (count,):
                raise TypeError(f"made_up_examples must give a tensor of as many examples as it is asked for, {count}")
        return examples

    def review(self, model: nn.Module, *, chooses_rows: bool) -> list[str]:
        """Tries what would otherwise first run after a charge: a gradient, a lone example and the baselines."""
        made_up = self.made_up_windows(_EXAMPLES_TRIED, torch.Generator().manual_seed(0))
        with self._blamed(", on a single example,"):
            self._means(model, made_up[:1].numpy())
            if not (loss := self.losses(model, whole_batch(made_up[:1, None]))).requires_grad:
                raise ValueError("its loss has no gradient; compute it from the model's output, and do not detach it")
            loss.sum().backward()
        earlier, later = made_up.numpy(), self.odd_windows().numpy()
        for name, fit in self.own_baselines().items():
            if name in (*MODEL_SCORES, "public_only"):
                raise InputError(f"the task {self.name!r} has a baseline named {name!r}, which fedmeta uses; rename it")
            try:
                self._means(fit(ScoredClient(earlier, later)), later)
            except FedmetaError as error:
                raise InputError(f"with the baseline {name!r}, {error}") from error
        return []

    def _blamed(self, where: str = "") -> AbstractContextManager[None]:
        return blaming(f"task {self.name!r}{where}", InputError)

    def _one_each(self, what: str, values: object, examples: Tensor) -> Tensor:
        if not isinstance(values, Tensor) or values.shape != (len(examples),):
            raise InputError(f"the task {self.name!r} must give its {what} as a tensor with one value for each example")
        return values

    @property
    def _target(self) -> Callable[..., Any]:
        """Only a name that its host has resolved is called. One that came in a file or a message imports nothing."""
        if not isinstance(self.name, NamedObject):
            raise InputError(f"the task {self.name!r} is not built in, and its class was not given")
        return self.name.target

    @property
    def _own(self) -> TableTask:
        return _made_once(self._target, json.dumps(self.options))


def _made(target: Callable[..., Any], options: str) -> TableTask:
    with blaming(f"task {getattr(target, '__name__', target)!r}", InputError):
        task = target(**json.loads(options))
        if not isinstance(task, TableTask) or isinstance(task.columns, str) or not task.columns:
            raise TypeError("it must be a fedmeta.TableTask with a list of columns")
    return task


_made_once = lru_cache(maxsize=4)(_made)
