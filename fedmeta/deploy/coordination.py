"""One deployed run: the ServerApp of the simulation, on a SuperLink's grid."""

import json
import logging
import time
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid

from fedmeta.deploy.launch import Launch
from fedmeta.deploy.roster import Roster
from fedmeta.deploy.study import DeployedStudy
from fedmeta.errors import InputError
from fedmeta.evaluation.evaluator import Evaluator
from fedmeta.files import write_atomically
from fedmeta.protocol.deadline_grid import DeadlineGrid
from fedmeta.protocol.messages import write_request
from fedmeta.runs.execution import open_run
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.model_file import save_model
from fedmeta.runs.reporting import write_report
from fedmeta.runs.summary import round_entry, summarise
from fedmeta.scenario.loading import load_scenario
from fedmeta.server.app import RoundReport, build_server_app

logger = logging.getLogger("fedmeta.server")


def coordinate(superlink: Grid, context: Context) -> None:
    launch = Launch.model_validate(context.run_config)
    scenario, folder = load_scenario(launch.scenario), RunFolder(launch.out)
    study = DeployedStudy(launch.study, scenario, Path(launch.evaluation) if launch.evaluation else None)
    grid = DeadlineGrid(superlink, scenario.server.timeout)
    roster = Roster(grid, scenario.server)
    if launch.resume:
        sizes = _stored_roster(folder)
    else:
        folder.require_unused()
        sizes = roster.enrol(study.plan, launch.sites)
    preparation = study.prepare(sizes)
    for warning in preparation.warnings:
        logger.warning(warning)

    with open_run(preparation, folder, resume=launch.resume) as opened:
        coordinator, last_round = opened.coordinator, preparation.budgets.rounds
        model, every = coordinator.meta.model, scenario.evaluation.every
        evaluator = Evaluator(preparation.plan.task, preparation.holdout, lambda jobs: (job() for job in jobs))
        roster.gather(sizes)
        if coordinator.round < last_round:
            roster.await_quorum()
        started = time.perf_counter()

        def record(report: RoundReport) -> None:
            nonlocal started
            seconds = time.perf_counter() - started
            is_scored = report.round == last_round or (every and report.round % every == 0)
            folder.append_metrics(round_entry(report, seconds, evaluator.score(model.weights) if is_scored else {}))
            # A deployed round is slow and cannot be had again, so none waits for a later checkpoint.
            coordinator.save()
            if report.round < last_round:
                roster.await_quorum()
            started = time.perf_counter()

        build_server_app(coordinator, roster.nodes, record)(grid, context)

        save_model(folder.model, preparation.plan.task, model.module)
        roster.deliver(write_request(preparation.plan, last_round, model.weights))
        scores = evaluator.score(model.weights) | evaluator.baselines()
        summary = summarise(preparation, folder.read_metrics(), scores, coordinator.all_spent)
        write_atomically(folder.summary, json.dumps(summary, indent=2) + "\n")
        write_report(folder.path)


def _stored_roster(folder: RunFolder) -> dict[str, int]:
    folder.require_run()
    sizes = load_scenario(folder.scenario).client.nominal_records
    if not isinstance(sizes, dict):
        raise InputError(f"{folder.path} holds a simulated run, which `fedmeta run --resume` goes on with")
    return sizes
