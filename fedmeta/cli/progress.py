"""What a command shows while it works, and after Ctrl-C."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from time import monotonic
from typing import TYPE_CHECKING

from rich.progress import BarColumn, Progress, TextColumn

from fedmeta.cli.console import console, warn
from fedmeta.privacy.settings import GUARANTEE_NAMES, GuaranteeName
from fedmeta.report.training import describe_parameters
from fedmeta.report.wording import describe_spent
from fedmeta.runs.observer import Observer

if TYPE_CHECKING:  # These load torch, and Ray is to start before that.
    from fedmeta.runs.preparation import Preparation
    from fedmeta.server.app import RoundReport

_LINES_WITHOUT_A_TERMINAL = 5
_LONGEST_SILENCE_SECONDS = 20.0
_PATHS = {"fast": "on the fast path", "opacus": "through Opacus", "loop": "one at a time, which is slow"}


class ProgressBar(Observer):
    """The round, the epsilon spent and the time left."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = progress.add_task("", total=None)
        self._rounds = 0
        self.folder: Path | None = None
        self._protected: tuple[GuaranteeName, ...] = ()
        self._first: tuple[int, float] | None = None
        self._warned: set[str] = set()
        self._stage: tuple[str, float] | None = None
        self._last_line = 0.0

    def prepared(self, preparation: Preparation, folder: Path) -> None:
        from fedmeta.runs.summary import base_parameters

        size = describe_parameters(preparation.parameters, base_parameters(preparation.plan.task))
        federation, self._rounds = preparation.federation, preparation.budgets.rounds
        self._protected, self._first = preparation.scenario.privacy.protect, None
        self.folder = folder
        console.print(
            f"Training on {federation.name}: {len(federation.training):,} training clients, "
            f"{size}, {self._rounds:,} rounds, into {folder}"
        )
        if "task_global" in self._protected:
            path, reason = preparation.model.gradients
            console.print(f"Records are clipped {_PATHS[path]}: {reason}.")
        for warning in preparation.warnings:
            if warning not in self._warned:  # A comparison's arms share most of theirs.
                warn(warning)
        self._warned.update(preparation.warnings)

    def working(self, activity: str) -> None:
        self._progress.remove_task(self._task)
        self._task = self._progress.add_task(activity, total=None)
        # The first stage reads the input, and bad input gets its one message and no other line.
        is_first, self._stage = self._stage is None, (activity, monotonic())
        if not console.is_terminal and not is_first:
            console.print(activity, soft_wrap=True)

    def show_signs_of_life(self, finished: Event) -> None:
        """Without a terminal there is no moving bar, and one stage may take minutes."""
        while not finished.wait(_LONGEST_SILENCE_SECONDS / 4):
            if self._stage and monotonic() - max(self._stage[1], self._last_line) >= _LONGEST_SILENCE_SECONDS:
                activity, started = self._stage
                self._print(f"{activity}: {_as_minutes(monotonic() - started)} so far")

    def finished_round(self, report: RoundReport) -> None:
        spent = dict(zip(GUARANTEE_NAMES, report.spend, strict=True))
        privacy = describe_spent({name: spent[name] for name in self._protected})
        line = f"round {report.round}/{self._rounds}  {privacy}  {self._time_left(report.round)}"
        self._progress.update(self._task, description=line, total=self._rounds, completed=report.round)
        before, now = (done * _LINES_WITHOUT_A_TERMINAL // self._rounds for done in (report.round - 1, report.round))
        assert self._first is not None
        self._stage = (f"Trained {report.round:,} of {self._rounds:,} rounds", self._first[1])
        if not console.is_terminal and now > before:
            self._print(line)

    def _print(self, line: str) -> None:
        self._last_line = monotonic()
        console.print(line, soft_wrap=True)

    def _time_left(self, round_: int) -> str:
        # The clock starts after the first round, which pays for imports.
        if self._first is None:
            self._first = (round_, monotonic())
            return ""
        first_round, started = self._first
        return f"{_as_minutes((monotonic() - started) / (round_ - first_round) * (self._rounds - round_))} left"


class TrialLines(Observer):
    """A line for each trial, since several run at once."""

    def working(self, activity: str) -> None:
        console.print(activity, soft_wrap=True)


@contextmanager
def showing_progress(way_on: str = "To go on") -> Iterator[Observer]:
    """After Ctrl-C, `way_on` leads into the command that resumes the run."""
    columns = (BarColumn(bar_width=20), TextColumn("{task.description}", markup=False))
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal
    ) as progress:
        bar = ProgressBar(progress)
        finished = Event()
        if not console.is_terminal:
            Thread(target=bar.show_signs_of_life, args=(finished,), daemon=True).start()
        try:
            yield bar
        except KeyboardInterrupt:
            if bar.folder is not None:
                _show_way_on(way_on, "run", bar.folder)
            raise
        finally:
            finished.set()


@contextmanager
def showing_trials(out: Path | None) -> Iterator[Observer]:
    try:
        yield TrialLines()
    except KeyboardInterrupt:
        if out is None:
            _show_way_on("To go on, name the sweep's folder under runs/", "sweep", Path("DIR"))
        elif out.exists():
            _show_way_on("To go on", "sweep", out)
        raise


def _show_way_on(way_on: str, command: str, folder: Path) -> None:
    console.print(f"Interrupted. {way_on}: fedmeta {command} --resume {shlex.quote(str(folder))}", soft_wrap=True)


def _as_minutes(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))
