"""One run, from a prepared scenario to a finished folder."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from fedmeta.client.host import Admitted
from fedmeta.evaluation.evaluator import Evaluator
from fedmeta.evaluation.jobs import Scores
from fedmeta.files import write_atomically
from fedmeta.kernels.devices import require_device
from fedmeta.privacy.guarantees import DataTotal, Guarantees
from fedmeta.privacy.ledger import Ledger
from fedmeta.privacy.randomness import key_source
from fedmeta.protocol.internals import simulated_context
from fedmeta.runs.aggregators import aggregator_for
from fedmeta.runs.folder import RunFolder, beginning, is_unbegun
from fedmeta.runs.interruption import deferred_interrupt
from fedmeta.runs.lineage.identity import read_lineage, write_lineage
from fedmeta.runs.lineage.marks import marked_tokenizer
from fedmeta.runs.lineage.spending import Account
from fedmeta.runs.lineage.tracing import trace_resumed
from fedmeta.runs.model_check import require_room_to_tune
from fedmeta.runs.model_file import save_model
from fedmeta.runs.observer import Observer
from fedmeta.runs.preparation import Preparation, with_forecast
from fedmeta.runs.reporting import write_report
from fedmeta.runs.resumption import origin_of, require_same_run, with_first_rate
from fedmeta.runs.summary import round_entry, summarise
from fedmeta.runs.tasks import reading_of
from fedmeta.runs.tensorboard_log import Log, require_tensorboard, tensorboard_log
from fedmeta.runs.validation import Validation, part_that_stops, stop_entries
from fedmeta.runs.vocabulary.drawing import SimulatedWords, WordSource, with_drawn_words, with_stored_words
from fedmeta.runs.whitening import whitening_fit
from fedmeta.scenario.loading import scenario_to_toml
from fedmeta.server.aggregation.interface import Aggregator
from fedmeta.server.app import Coordinator, RoundReport, build_server_app
from fedmeta.server.checkpoint import Checkpoint
from fedmeta.simulation.attendance import Attendance
from fedmeta.simulation.grid import SimulationGrid
from fedmeta.simulation.pool import Pool
from fedmeta.simulation.settings import SimulationSettings
from fedmeta.simulation.worker import WorkerSetup

ReadTotal = Callable[[], DataTotal | None]


@dataclass(frozen=True)
class RunResult:
    model: nn.Module
    """The meta-model. For text, it maps token ids to next-token logits."""
    metrics: dict[str, Any]
    """The contents of `summary.json`."""
    history: list[dict[str, Any]]
    """The lines of `metrics.jsonl`."""
    guarantees: Guarantees
    """The contents of `privacy.json`."""
    folder: Path


@dataclass
class OpenRun:
    """A run whose folder is locked and whose ledger is open. `finish` simulates it; a deployment has its own grid."""

    preparation: Preparation
    _folder: RunFolder
    coordinator: Coordinator
    _log: Log
    _read_total: ReadTotal | None
    _latest_scores: Scores = field(default_factory=dict)
    _started: float = field(default_factory=time.perf_counter)

    def finish(self, pool: Pool, observer: Observer, *, with_report: bool = True) -> RunResult:
        evaluator = Evaluator(self.preparation.plan.task, self.preparation.holdout, pool.run_all)
        self._train(pool, evaluator, observer)
        self.save_model()
        observer.working("Scoring the baselines")
        return self.conclude(evaluator, with_report=with_report)

    def restart_clock(self) -> None:
        """The next round's time counts from now."""
        self._started = time.perf_counter()

    def record_round(self, report: RoundReport, evaluator: Evaluator, **further: Any) -> None:
        """Score the model if that is due, and write the round's line. Scoring is no part of any round's time."""
        seconds, every = time.perf_counter() - self._started, self.preparation.scenario.evaluation.every
        is_scored = report.round == self.preparation.budgets.rounds or (every and report.round % every == 0)
        self._latest_scores = evaluator.score(self.coordinator.meta.model.weights) if is_scored else {}
        self.restart_clock()
        entry = round_entry(report, seconds, self.preparation.plan.task, self._latest_scores) | further
        self._folder.append_metrics(entry)
        self._log(entry)

    def save_model(self) -> None:
        preparation = self.preparation
        save_model(
            self._folder.model, preparation.plan.task, self.coordinator.meta.model.module, preparation.provenance
        )

    def conclude(self, evaluator: Evaluator, *, with_report: bool = True) -> RunResult:
        """After the last round: score the baselines, and write the summary and the report."""
        preparation, folder, model = self.preparation, self._folder, self.coordinator.meta.model
        scores = (self._latest_scores or evaluator.score(model.weights)) | evaluator.baselines()
        if self._read_total:
            preparation = preparation.with_lineage(preparation.lineage, self._read_total())
            write_atomically(folder.privacy, preparation.guarantees.to_json())
        history = folder.read_metrics()
        summary = summarise(preparation, history, scores, self.coordinator.sampler.all_spent)
        summary |= stop_entries(self.coordinator, len(history))
        write_atomically(folder.summary, json.dumps(summary, indent=2) + "\n")
        if with_report:
            write_report(folder.path)
        return RunResult(model.module, summary, history, preparation.guarantees, folder.path)

    def _train(self, pool: Pool, evaluator: Evaluator, observer: Observer) -> None:
        preparation, coordinator, scenario = self.preparation, self.coordinator, self.preparation.scenario
        keys, simulation, roster = key_source(scenario.seed), scenario.simulation, preparation.federation.training
        setup = WorkerSetup(preparation.plan, keys, simulation.gradients, preparation.plugins, simulation.device)
        pool.host(replace(setup, stages=coordinator.aggregator.stages))
        attendance = Attendance(coordinator, keys, scenario.availability.dropout)
        grid = SimulationGrid(pool, roster, self._simulated_client, attendance, stacking=simulation.device != "cpu")

        stopping = coordinator.stopping
        validation = stopping and Validation(scenario, preparation.plan.task, preparation.holdout, pool)

        def check(round_: int) -> dict[str, Any]:
            if not (stopping and validation and stopping.is_due(round_)):
                return {}
            begun = time.perf_counter()
            stopping.check(round_, loss := validation.loss(coordinator.meta.model.weights))
            self._started += time.perf_counter() - begun
            return {"early_stopping": {"loss": loss}}

        def record(report: RoundReport) -> None:
            observer.finished_round(report)
            self.record_round(report, evaluator, **attendance.close_round(), **check(report.round))
            if interrupt.is_set():
                coordinator.save()
                raise KeyboardInterrupt

        self.restart_clock()
        with deferred_interrupt() as interrupt:
            build_server_app(coordinator, grid.nodes, record)(grid, simulated_context())
        if stopping:
            self._latest_scores = {}  # They are of the last round's model, and the best one has taken its place.

    def _simulated_client(self, client: str) -> Admitted:
        records = self.preparation.holdout.training_records(client)
        return Admitted(client, records, self.preparation.budgets.calibrations[client])


def require_machine(simulation: SimulationSettings) -> None:
    """Raises `InputError` if this machine lacks what they ask for. Planning needs none of it."""
    if simulation.address is None:  # A cluster's GPUs need not be on this machine.
        require_device(simulation.device)
    require_tensorboard(simulation)


@contextmanager
def open_run(
    preparation: Preparation,
    folder: RunFolder,
    *,
    resume: bool = False,
    read_total: ReadTotal | None = None,
    aggregator: Aggregator | None = None,
    words: WordSource | None = None,
) -> Iterator[OpenRun]:
    require_machine(preparation.scenario.simulation)
    require_room_to_tune(preparation.plan.task, preparation.parameters, preparation.scenario.simulation)
    # A study has entered all its trials already, and a deployment's data is in its sites' ledgers.
    account = (
        None if preparation.lineage.study or preparation.is_deployed else Account([reading_of(preparation.scenario)])
    )
    with folder.locked(), ExitStack() as stack:
        saved, goes_on = None, resume and not is_unbegun(folder.path)
        if preparation.federation.awaited_words and goes_on:
            preparation = with_stored_words(preparation, words or SimulatedWords(), folder)
        elif preparation.federation.awaited_words:
            folder.require_unused()
            preparation = with_drawn_words(preparation, words or SimulatedWords(), folder, account)
        if goes_on:
            saved = Checkpoint(folder.checkpoint, origin_of(preparation)).load()
            preparation = with_first_rate(preparation, saved.progress.origin)
        scenario, origin = preparation.scenario, origin_of(preparation)
        checkpoint = Checkpoint(folder.checkpoint, origin)

        def coordinator_on(ledger: Ledger) -> Coordinator:
            stack.callback(ledger.close)
            return Coordinator(
                preparation.plan,
                scenario.server,
                ledger,
                key_source(scenario.seed),
                checkpoint,
                plugins=preparation.plugins,
                online=scenario.availability.online,
                warns_of_absence=preparation.is_deployed,  # A simulation expects absences, and counts them.
                aggregator=aggregator or aggregator_for(preparation),
                whiten=whitening_fit(scenario, preparation.plan.task, preparation.federation),
            )

        if saved is not None:
            require_same_run(saved.progress.origin, origin)
            coordinator = coordinator_on(Ledger.reopen(folder.ledger, preparation.budgets))
            coordinator.restore(saved)
            history = folder.read_metrics()
            coordinator.ledger.require_rounds(history[-1]["round"] if history else 0)
            folder.write_metrics([entry for entry in history if entry["round"] <= coordinator.round])
            # The stored one, since a resumed run may name other first weights, which it does not read.
            lineage = read_lineage(folder) or trace_resumed(
                folder, saved.progress.origin.scenario, preparation.lineage, deployed=preparation.is_deployed
            )
            preparation = preparation.with_lineage(lineage, preparation.guarantees.all_runs)
            _write_statements(preparation, folder)
        else:
            folder.require_unused()
            preparation = with_forecast(preparation, account) if account else preparation
            start = preparation.start()
            with beginning(folder.path):
                journal = Path(f"{folder.ledger}-journal")
                for left_by_an_earlier_try in (folder.checkpoint, folder.ledger, journal, folder.tokenizer):
                    left_by_an_earlier_try.unlink(missing_ok=True)
                _write_statements(preparation, folder)
                coordinator = coordinator_on(Ledger.create(folder.ledger, preparation.budgets))
                if start is not None:
                    coordinator.meta.model.weights.copy_(start)
                coordinator.save()
        if account:
            lineage, own = preparation.lineage, preparation.guarantees.own()
            selected_on = part_that_stops(scenario, preparation.holdout)
            total = account.enter([lineage.as_ancestor(own)], lineage, folder.path, selected_on)
            preparation = preparation.with_lineage(lineage, total)
            write_atomically(folder.privacy, preparation.guarantees.to_json())
            read_total = partial(account.read_total, lineage.units)
        log = stack.enter_context(tensorboard_log(scenario.simulation, folder))
        yield OpenRun(preparation, folder, coordinator, log, read_total)


def _write_statements(preparation: Preparation, folder: RunFolder) -> None:
    write_atomically(folder.scenario, scenario_to_toml(preparation.scenario))
    write_lineage(folder, preparation.lineage)
    if (vocabulary := preparation.federation.vocabulary) is not None:
        write_atomically(folder.tokenizer, marked_tokenizer(vocabulary, preparation.tokenizer_provenance))
    write_atomically(folder.privacy, preparation.guarantees.to_json())
