"""The task and the scenario of docs/tasks.md, which the package knows nothing of."""

import csv
import re
import sys
import tomllib
from contextlib import nullcontext
from typing import ClassVar

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

import fedmeta
from fedmeta import InputError
from fedmeta.deploy.coordinator.study import DeployedStudy
from fedmeta.privacy import mechanisms
from fedmeta.runs.preparation import prepare
from fedmeta.runs.tasks import federation_of
from fedmeta.tasks.task import seeded_model, whole_batch
from fedmeta.training.flat import FlatModel
from fedmeta.training.gradients.choice import choose_clipped_sum
from tests.docs.pages import PAGES
from tests.support import weights_of

CODE, SCENARIO = re.findall(r"```\w+\n(.*?)```", PAGES["tasks.md"].read_text(), re.DOTALL)
exec(CODE, documented := {"__name__": __name__})
Rents = documented["Rents"]
QUICK = {"seed": 0, "simulation.workers": 0, "evaluation.baselines": [], "evaluation.clients": 2, "server.rounds": 2}


def flats(clients=40, records=30):
    random = np.random.default_rng(0)
    sizes, rooms = random.integers(30, 150, (clients, records)), random.integers(1, 6, (clients, records))
    return [
        {"client": f"town-{c}", "size": size, "rooms": room, "rent": 9 * size + 40 * room + c}
        for c in range(clients)
        for size, room in zip(sizes[c].tolist(), rooms[c].tolist(), strict=True)
    ]


@pytest.fixture
def scenario(tmp_path):
    def make(changes=None, rows=None):
        pl.DataFrame(rows or flats()).write_csv(tmp_path / "rents.csv")
        own = {"task.name": Rents, "data.source": str(tmp_path / "rents.csv")}
        return fedmeta.load_scenario(tomllib.loads(SCENARIO), QUICK | own | (changes or {}))

    return make


@pytest.mark.slow
def test_the_documented_files_learn_privately_and_give_the_same_model_on_ray(scenario, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    scenario()
    (tmp_path / "rents.py").write_text(CODE)
    (tmp_path / "rents.toml").write_text(SCENARIO)
    here, on_ray = (
        fedmeta.run(tmp_path / "rents.toml", overrides={"seed": 0, "simulation.workers": n}, out=tmp_path / str(n))
        for n in (0, 2)
    )
    assert weights_of(here.model).equal(weights_of(on_ray.model))
    assert here.metrics["error"] == on_ray.metrics["error"]
    assert here.metrics["error"]["personalized"] < 0.5 * here.metrics["error"]["mean_rent"]
    assert here.guarantees.task_global.epsilon <= 8
    assert weights_of(fedmeta.load_model(here.folder, factory=Rents)).equal(weights_of(here.model))
    page = fedmeta.write_report(here.folder).read_text()
    assert "baseline: mean_rent" in page
    assert f"{here.metrics['error']['personalized']:.4g}" in page


def test_a_round_is_the_mean_of_each_records_clipped_gradient(scenario, tmp_path):
    rows = [row | {"flat": i // 2} for i, row in enumerate(flats(clients=1, records=21))]
    alone = {"data": {"record_column": "flat", "test_fraction": 0.0, "validation_fraction": 0.0}, "server.rounds": 1}
    exact = {"privacy.task_global": {"epsilon": None, "noise_multiplier": 0.0, "clip": 0.5}, "client.windows": 2}
    before, after = (
        fedmeta.run(scenario(alone | exact | {"client.learning_rate": rate}, rows), out=tmp_path / str(rate)).model
        for rate in (1e-30, 2.0)
    )
    task, total = Rents(), 0
    for first in range(0, len(rows), 2):
        examples = torch.tensor([task.encode(row) for row in rows[first : first + 2]])
        parts = torch.autograd.grad(task.losses(before, examples).mean(), list(before.parameters()))
        gradient = nn.utils.parameters_to_vector(parts)
        total += gradient * min(1, 0.5 / gradient.norm())
    torch.testing.assert_close(weights_of(after), weights_of(before) - 2.0 * total / 30, rtol=1e-3, atol=1e-5)


def test_its_scores_and_baselines_are_means_over_each_clients_later_rows(scenario, tmp_path):
    result = fedmeta.run(scenario({"evaluation.baselines": ["unigram"]}), out=tmp_path / "run")
    errors = []
    for client in result.metrics["scored_clients"]:
        rents = np.array([row["rent"] for row in flats() if row["client"] == client["id"]])
        errors.append(np.abs(rents[24:] - rents[:24].mean()).mean())
    assert result.metrics["error"]["mean_rent"] == pytest.approx(np.mean(errors), rel=1e-4)
    assert result.metrics["error"]["unigram"] is result.metrics["accuracy"]["meta"] is None


def test_files_as_people_save_them_give_the_same_model(scenario, tmp_path):
    rows = flats(clients=12, records=10)
    with (tmp_path / "saved.csv").open("w", encoding="utf-8-sig", newline="") as file:
        heading = [["Rents in 2026"], [], ["Rent", "Client", "SIZE", "Rooms"]]
        body = ([row[key] for key in ("rent", "client", "size", "rooms")] for row in rows)
        csv.writer(file, delimiter=";").writerows([*heading, *body, [""] * 4])
    pl.DataFrame(rows).write_parquet(tmp_path / "saved.parquet")
    pl.DataFrame(rows).write_ndjson(tmp_path / "saved.jsonl")
    clean, *others = (
        fedmeta.run(scenario({"data.source": str(tmp_path / name)}, rows), out=tmp_path / f"{name}-run").model
        for name in ("rents.csv", "saved.csv", "saved.parquet", "saved.jsonl")
    )
    assert [weights_of(each).equal(weights_of(clean)) for each in others] == [True] * 3


class Normalised(Rents):
    def build_model(self):
        return nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))


class Centred(Rents):
    def losses(self, model, examples):
        return super().losses(model, examples - examples.mean(0))


class Counting(Rents):
    def encode(self, row):
        seen = vars(self).setdefault("seen", {})
        return [seen.setdefault(row["size"], len(seen)), 0, 0]


class Classes(Rents):
    def encode(self, row):
        return [0.5, 0.5, int(row["rooms"])]

    def build_model(self):
        return nn.Linear(2, 3)

    def losses(self, model, examples):
        return nn.functional.cross_entropy(model(examples[:, :2]), examples[:, 2].long(), reduction="none")


class Averaging(Rents):
    largest = 1.0

    def losses(self, model, examples):
        self.largest = max(self.largest, float(examples.max()))
        return super().losses(model, examples) / self.largest


def changed(**members):
    return {"task.name": type("Changed", (Rents,), members)}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"task.name": Normalised}, "mixes the records"),
        ({"task.name": Centred}, "mixes the records"),
        ({"task.name": Counting}, "on the rows before it"),
        (changed(columns=("size", "floor")), "no column 'floor'.*the task's column"),
        (changed(encode=lambda self, row: [float(row["town"])]), r"row \{'size': .*KeyError"),
        (changed(encode=lambda self, row: [1.0, 2.0]), r"shape \(3,\)"),
        (changed(encode=lambda self, row: [1.0, 2.0, np.nan]), "finite"),
        (changed(encode=lambda self, row: None), "leaves out every row"),
        (changed(losses=lambda self, model, examples: model(examples[:, :2]).sum(), scores=lambda *_: {}), "each ex"),
        (changed(scores=lambda self, model, examples: {"rounds": examples[:, 0]}), "score named 'rounds'"),
        (changed(scores=lambda self, model, examples: {"round": examples[:, 0]}), "score named 'round'"),
        (changed(baselines=lambda self: {"meta": None}), "baseline named 'meta'"),
        (changed(scores=lambda self, model, examples: {"words": examples[:, 0]}), "score named 'words'"),
        (changed(scores=lambda self, model, examples: {"loss": examples[:, 0]}), "score named 'loss'"),
        (changed(baselines=lambda self: {"b": lambda earlier: 1 / 0}), "baseline 'b'.*ZeroDivisionError"),
        (changed(baselines=lambda self: {"b": lambda earlier: lambda _: earlier[:, 2:]}), "baseline 'b'.*size"),
        (changed(baselines=lambda self: ["b"]), "a dict of its baselines"),
        (changed(made_up_examples=lambda self, count, random: np.ones((count, 3))), "must give a tensor"),
        (changed(made_up_examples=lambda self, count, random: torch.ones(8, 3)), "as many examples"),
        (changed(losses=lambda *given: Rents.losses(*given).detach()), "no gradient"),
        (changed(losses=lambda *given: Rents.losses(*given).squeeze()), "one value for each example"),
        ({"task.name": Classes}, "client 'town-.*Target . is out of bounds"),
        ({"task.name": Averaging}, "loss or score of an example changes"),
        ({"task.name": "missing:Task"}, "import of the task 'missing:Task'"),
        ({"task.name": "rents"}, "no task 'rents'; the choices are next_word"),
        ({"task.name": dict}, "fedmeta.TableTask"),
        ({"task.options.depth": 2}, "unexpected keyword argument 'depth'"),
        ({"task.name": "next_word"}, "task.options is for a task of your own"),
        ({"data.source": "phones"}, "reads a file of yours"),
        ({"data.source": "quadratic"}, "makes its own data"),
        ({"model.hidden": 3}, "model.hidden does not apply to task.name"),
        ({"client.adafest.threshold": 1.0}, "client.adafest does not apply"),
    ],
)
def test_a_task_that_cannot_be_trained_privately_is_refused_with_the_cause(scenario, tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        fedmeta.run(scenario(changes), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


IDS = {}


class OnItsClass(Rents):
    ids: ClassVar = {}

    def encode(self, row):
        return [self.ids.setdefault(row["rooms"], len(self.ids)), 0, 0]


class InItsModule(Rents):
    def encode(self, row):
        return [IDS.setdefault(row["rooms"], len(IDS)), 0, 0]


class Largest(Rents):
    size = 0

    def encode(self, row):
        Largest.size = max(Largest.size, int(row["size"]))
        return [int(row["size"]) / self.size, 0, 0]


class Distinct(Rents):
    def __init__(self, width):
        self.width, self.seen = width, np.zeros(150, bool)

    def encode(self, row):
        is_repeat, self.seen[int(row["size"])] = self.seen[int(row["size"])], True
        return None if is_repeat else [0, 0, 0]


@pytest.mark.parametrize("task", [OnItsClass, InItsModule, Largest, Distinct])
def test_an_encoding_that_remembers_rows_is_refused_at_every_attempt(scenario, task):
    rows = [{"client": f"town-{i // 10}", "size": max(i, 1), "rooms": i % 3, "rent": 1} for i in range(100)]
    for _ in range(2):
        with pytest.raises(InputError, match="on the rows before it"):
            federation_of(scenario({"task.name": task}, rows))


@pytest.mark.parametrize(
    ("kind", "number", "fits"),
    [(torch.uint8, 200, True), (torch.int8, 200, False), (torch.uint8, -1, False), (torch.int64, 0.5, False)],
)
def test_whole_numbers_are_kept_exactly_or_refused(scenario, kind, number, fits):
    typed = changed(
        encode=lambda self, row: [number] * 3,
        made_up_examples=lambda self, count, random: torch.ones(count, 3, dtype=kind),
        losses=lambda self, model, examples: Rents.losses(self, model, examples.float()),
    )
    with nullcontext() if fits else pytest.raises(InputError, match="that fit"):
        assert (federation_of(scenario(typed)).records("town-0").windows == number).all()


@pytest.mark.parametrize("path", ["fast", "opacus", "loop"])
def test_a_loss_that_mixes_only_real_records_cannot_pass_the_clip(scenario, path):
    def fills_in_the_mean(self, model, examples):
        return Rents.losses(self, model, examples.where(examples >= 0, examples.clamp(min=0).mean(0)))

    task, sums = prepare(scenario(changed(losses=fills_in_the_mean))).plan.task, []
    model, examples = FlatModel(seeded_model(task, 0)), torch.tensor([[-1, 0.5, 1]] * 31 + [[1000, 0.5, 1]])
    for batch in (examples[:-1], examples):
        model.zero_gradient()
        choose_clipped_sum(model, task, path).accumulate(whole_batch(batch[:, None]), 1.0)
        sums.append(model.gradient.clone())
    assert (sums[0] - sums[1]).norm() <= 1.0001


BY_RECORDS = {"evaluation.holdout": "records", "evaluation.records": 4}


def test_the_records_that_are_held_out_do_not_depend_on_the_encoding(scenario):
    rows = [row | {"size": i % 30} for i, row in enumerate(flats(clients=3))]
    even = changed(encode=lambda self, row: None if int(row["size"]) % 2 else [int(row["size"]), 0, 0])
    holdout = prepare(scenario(BY_RECORDS | even | {"evaluation.group": "validation"}, rows)).holdout
    scored = holdout.scored_clients()[0]
    assert (scored.earlier[:, 0].tolist(), scored.later[:, 0].tolist()) == ([0], [2])
    assert holdout.training_records(scored.id).windows[:, 0].tolist() == list(range(4, 26, 2))


def test_a_person_who_is_blanked_at_a_client_pushes_no_record_into_training(scenario):
    bound = {"data": {"record_column": "person", "record_scope": "federation", "max_clients_per_record": 1}}
    rows = [row | {"person": f"p{i}"} for i, row in enumerate(flats(clients=3))]
    added = [rows[first] | {"person": "new"} for first in (0, 30, 60)]
    before, after = (prepare(scenario(BY_RECORDS | bound, each)).holdout for each in (rows, added + rows))
    grown = [
        len(after.training_records(c).windows) - len(before.training_records(c).windows) for c in after.scored_group
    ]
    assert sorted(grown) == [0, 0, 1]


def test_the_ledger_knows_a_copy_whichever_columns_it_has_and_a_task_reads(scenario, tmp_path):
    table = pl.DataFrame(flats(clients=12)).with_columns(floor=pl.col("size") % 7, area=pl.col("size") % 5)
    fedmeta.run(scenario({"seed": None}, table.to_dicts()), out=tmp_path / "run")

    def runs(copy, columns=Rents.columns, **data):
        copy.write_parquet(path := tmp_path / "copy.parquet")
        changes = changed(columns=columns) | {"data": {"source": str(path), **data}, "data.source": str(path)}
        return fedmeta.spent(scenario(changes)).total.runs

    wider = table.with_row_index().with_columns(tags=pl.lit([1, 2]))
    assert runs(table, ("rent", "rooms", "size")) == runs(table[:5], ("floor",)) == 1
    assert runs(wider.reverse(), ("index", "rent")) == runs(table.drop("rooms"), ("size",)) == 1
    assert runs(table.with_columns(client="x" + pl.col("client"))) == runs(table, client_column="area") == 1
    assert runs(table.with_columns(pl.col("size", "rent") + 5000)) == 0


def test_the_ledger_knows_a_text_that_was_a_column_of_a_tasks_file(scenario, tmp_path):
    rows = [row | {"note": f"this is note number {i}"} for i, row in enumerate(flats(clients=12))]
    fedmeta.run(scenario({"seed": None}, rows), out=tmp_path / "run")
    pl.DataFrame(rows).write_csv(tmp_path / "copy.csv")
    assert fedmeta.spent({"data": {"source": str(tmp_path / "copy.csv"), "text_column": "note"}}).total.runs == 1


def test_rows_that_picked_a_winner_are_known_under_other_columns(scenario, tmp_path):
    rows, secret = flats(clients=4), BY_RECORDS | {"seed": None}
    fedmeta.sweep(scenario(secret | {"sweep.grid": {"task.options.width": [2, 8]}}, rows), out=tmp_path / "sweep")
    wider, other = [row | {"floor": 1} for row in rows], secret | changed(columns=("floor", "rent", "rooms", "size"))
    earlier = [row | {"size": 7, "rent": 7} for row in wider[::5]]
    found = [fedmeta.run(scenario(other, each), out=tmp_path / str(len(each))) for each in (wider, earlier + wider)]
    assert [list(each.guarantees.reasons) for each in found] == [[], ["selecting_data_trains"]]


def test_shards_that_may_overlap_are_refused_until_their_rows_have_ids(scenario, tmp_path):
    (tmp_path / "shards").mkdir()
    table = pl.DataFrame(flats(clients=12)).with_columns(pl.col("size", "rooms", "rent") % 2).with_row_index("flat")
    for shard in (0, 1):
        table[shard::2].write_csv(tmp_path / "shards" / f"{shard}.csv")
    shards = {"data.source": str(tmp_path / "shards")}
    with pytest.raises(InputError, match="also in other files"):
        federation_of(scenario(shards))
    assert federation_of(scenario(shards | {"data.record_column": "flat"})).size("town-0") == 30


def test_a_column_of_people_is_noticed_though_the_task_reads_it(scenario):
    rows = [row | {"patient": i // 3} for i, row in enumerate(flats())]
    with pytest.raises(InputError, match=r'data\.record_column = "patient"'):
        fedmeta.plan(scenario(changed(columns=("patient", *Rents.columns)), rows))


def test_a_person_beyond_the_bound_is_left_out_at_the_further_clients(scenario):
    rows = [row | {"person": i % 30} for i, row in enumerate(flats(clients=3))]
    bound = {"data": {"record_column": "person", "record_scope": "federation", "max_clients_per_record": 1}}
    federation = federation_of(scenario(bound, rows))
    assert sum(len(federation.records(f"town-{c}").windows) for c in range(3)) == 30


def test_the_datas_ledger_adds_its_runs_up_and_another_encoding_cannot_resume(scenario, tmp_path):
    secret = {"seed": None, "data.public_clients": ["town-0"]}
    for name in "ab":
        result = fedmeta.run(scenario(secret | changed()), out=tmp_path / name)
    assert result.guarantees.publishable
    assert fedmeta.spent(scenario()).total.task_global.epsilon == 2 * result.guarantees.task_global.epsilon
    with pytest.raises(InputError, match="the data has changed"):
        fedmeta.run(scenario(secret | changed(encode=lambda *_: [1, 2, 3])), out=tmp_path / "a", resume=True)
    with pytest.raises(InputError, match="never imported"):
        fedmeta.load_model(tmp_path / "a")
    with pytest.raises(InputError, match="sites hold text"):
        DeployedStudy("rents", scenario(secret), None)


@pytest.mark.slow
def test_it_can_be_compared_swept_and_described(scenario, tmp_path):
    scored = {"evaluation.baselines": ["alone", "public_only"], "data.public_clients": ["town-0", "town-1"]}
    comparison = fedmeta.compare(scenario(scored), out=tmp_path / "compare")
    assert {name for name, error in comparison.baselines["error"].items() if error} == {
        *scored["evaluation.baselines"],
        "mean_rent",
    }
    assert "baseline: mean_rent" in (comparison.folder / "report.html").read_text()
    grid = {"sweep.grid": {"task.options.width": [2, 8]}, "data.validation_fraction": 0.2}
    sweep = fedmeta.sweep(scenario(grid), out=tmp_path / "sweep")
    assert (sweep.metric, [each.summary["parameters"] for each in sweep.trials]) == ("loss.personalized", [9, 33])
    description = fedmeta.describe_data(scenario())
    assert (sum(each.records for each in description.groups.values()), description.warnings) == (1200, ())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["task_global", "local", "global"])
def test_the_audit_attacks_its_own_model_and_catches_halved_noise(scenario, monkeypatch, name):
    built, add = [], mechanisms.add_gaussian
    watched = changed(build_model=lambda self: built.append(1) or Rents.build_model(self))
    audited = scenario(
        watched | {"privacy.protect": [name], "client.max_participations": 1, "server": {"rounds": 1, "cohort": 99}}
    )
    fedmeta.plan(audited)
    by_the_plan = len(built)
    found = fedmeta.audit(audited, trials=80).mechanisms[name]
    assert len(built) > 2 * by_the_plan
    assert 0.25 * found.claimed_epsilon < found.lower_bound <= found.claimed_epsilon
    monkeypatch.setattr(mechanisms, "add_gaussian", lambda values, noise, *a, **k: add(values, noise / 2, *a, **k))
    assert not fedmeta.audit(audited, trials=80).passed
