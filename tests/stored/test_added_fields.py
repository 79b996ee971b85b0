"""A later version adds a field: what was stored before stays valid, and a real change is still noticed."""

import hashlib
import json
from contextlib import closing
from dataclasses import astuple, dataclass

import pytest
from pydantic import Field, model_validator

import fedmeta
from fedmeta.data.settings import DataSettings
from fedmeta.errors import InputError
from fedmeta.models.settings import Architecture
from fedmeta.privacy.budgets import Budgets
from fedmeta.privacy.event import Event
from fedmeta.privacy.guarantees import Guarantee, Guarantees
from fedmeta.privacy.ledger import Ledger
from fedmeta.privacy.settings import AdaFestSettings, MechanismSettings
from fedmeta.protocol.plan import Plan
from fedmeta.scenario.schema import Scenario
from fedmeta.scenario.sweep import dotted
from fedmeta.settings import Settings
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.training.settings import TrainingSettings
from tests.deploy.plans import with_changes
from tests.privacy.plans import budgets, noise
from tests.support import contents, run_tiny
from tests.sweep.sweeps import QUADRATIC, sweep_tiny

# Every field that the first release wrote, at its default where it has one.
FIRST_PLAN = json.loads("""{
  "version": 1,
  "task": {"kind": "language", "vocabulary": 50, "window": 5, "unknown_id": null, "model": {"name": "lstm",
    "embedding": 32, "hidden": 64, "layers": 1, "heads": 2, "predicted_words": null, "options": {}}},
  "training": {"optimizer": "sgd", "optimizer_options": {}, "learning_rate": 1.0, "steps": 1, "batch_size": 64,
    "windows": 1, "max_participations": 1, "release": "last", "clipping": null, "clipping_options": {},
    "adafest": {"count_clip": 1.0, "noise_ratio": 2.0, "threshold": 3.0}, "embedding_rows": null},
  "task_global": {"epsilon": 8.0, "noise_multiplier": null, "delta": 1e-7, "clip": 0.1},
  "local": null, "study": null, "tokenizer": null
}""")


class Masking(Settings):
    dropouts: float = 0.1


class LaterArchitecture(Architecture):
    later: str = "all"


class LaterTask(NextWordTask):
    model: LaterArchitecture
    later: tuple[str, ...] = ()


class LaterSelection(AdaFestSettings):
    later: int = 3


class LaterTraining(TrainingSettings):
    adafest: LaterSelection | None = None
    later: dict[str, int] = Field(default_factory=dict)


class LaterMechanism(MechanismSettings):
    later: bool = False


class LaterPlan(Plan):
    task: LaterTask
    training: LaterTraining
    task_global: LaterMechanism | None
    later: Masking | None = None
    later_table: Masking = Masking()


def digest_of(kind, changes):
    return kind.model_validate_json(json.dumps(with_changes(FIRST_PLAN, changes))).digest()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"task": {"kind": "quadratic", "dimension": 4}},
        {"task": {"kind": "logistic", "dimension": 4}},
        {"task.model.name": "mine:build", "task.model.options": {"kind": {"deep": [1, None]}}},
        {"training.adafest": None, "training.embedding_rows": 0, "training.optimizer_options": {"momentum": 0.5}},
        {"task_global": None, "local": {"epsilon": None, "noise_multiplier": 2.0, "delta": 1e-7, "clip": 0.1}},
        {"study": "notes", "tokenizer": "ab" * 32},
    ],
)
def test_a_plan_of_the_first_release_keeps_the_hash_of_its_whole_text(changes):
    text = json.dumps(with_changes(FIRST_PLAN, changes), sort_keys=True)
    assert digest_of(Plan, changes) == hashlib.sha256(text.encode()).hexdigest()


def test_a_field_added_at_any_depth_leaves_the_digest_alone_at_its_default():
    plan = LaterPlan.model_validate_json(json.dumps(FIRST_PLAN))
    as_a_site_reads_it = LaterPlan.model_validate_json(plan.model_dump_json())
    assert plan.digest() == as_a_site_reads_it.digest() == digest_of(Plan, {})


def test_every_change_to_a_plan_gives_another_digest():
    later = {
        "later": {},
        "later_table": {"dropouts": 0.2},
        "task.later": ["no"],
        "task.model.later": "bias",
        "training.later": {"a": 0},
        "training.adafest.later": 4,
        "task_global.later": True,
    }
    numbers = {key: value * 2 for key, value in dotted(FIRST_PLAN) if type(value) in (int, float)}
    del numbers["version"], numbers["task.model.heads"]  # Neither can change alone.
    others = {"training.adafest": None, "training.release": "average", "study": "notes", "local": {}}
    changes = [{}, {"later": {"dropouts": 0.2}}, *({key: value} for key, value in (later | numbers | others).items())]
    assert len({digest_of(LaterPlan, each) for each in changes}) == len(changes)


@dataclass(frozen=True, order=True)
class LaterEvent(Event):
    separation: int = 1


class LaterGuarantee(Guarantee):
    events: tuple[LaterEvent, ...] = ()
    sentence: str = ""


class LaterGuarantees(Guarantees):
    task_global: LaterGuarantee
    verdict: str = ""


def in_a_later_version(earlier, **event):
    class LaterBudgets(Budgets):
        def guarantees(self):
            fields = dict(super().guarantees())
            events = [LaterEvent(*astuple(each), **event) for each in fields["task_global"].events]
            own = LaterGuarantee(**dict(fields["task_global"]) | {"events": events, "sentence": "One message."})
            return LaterGuarantees(**fields | {"task_global": own, "verdict": "Fine."})

    return LaterBudgets(**{name: getattr(earlier, name) for name in Budgets.__dataclass_fields__})


@pytest.fixture
def ledger_path(tmp_path):
    with closing(Ledger.create(tmp_path / "ledger.sqlite", budgets(task_global=noise(1.0)))) as ledger:
        ledger.charge(1, ["ann"])
    return tmp_path / "ledger.sqlite"


def test_a_ledger_reopens_after_its_events_and_guarantees_gain_fields(ledger_path):
    with closing(Ledger.reopen(ledger_path, in_a_later_version(budgets(task_global=noise(1.0))))) as ledger:
        assert ledger.cohort_of(1) == ["ann"]


@pytest.mark.parametrize(
    ("changes", "event"),
    [
        ({}, {"separation": 2}),
        ({"task_global": noise(1.1)}, {}),
        ({"task_global": noise(1.0, delta=1e-4)}, {}),
        ({"local": noise(1.0)}, {}),
        ({"global_": noise(1.0)}, {}),
        ({"participations": 3}, {}),
        ({"positions_are_public": True}, {}),
        ({"seeded": True}, {}),
    ],
)
def test_a_later_version_still_refuses_other_budgets(ledger_path, changes, event):
    with pytest.raises(InputError, match="other budgets"):
        Ledger.reopen(ledger_path, in_a_later_version(budgets(**{"task_global": noise(1.0)} | changes), **event))


def test_a_ledger_whose_event_had_the_new_field_set_refuses_its_default(tmp_path):
    plain = budgets(task_global=noise(1.0))
    Ledger.create(tmp_path / "ledger.sqlite", in_a_later_version(plain, separation=2)).close()
    with pytest.raises(InputError, match="other budgets"):
        Ledger.reopen(tmp_path / "ledger.sqlite", in_a_later_version(plain))


class LaterData(DataSettings):
    later: int = 5


class LaterScenario(Scenario):
    data: LaterData = LaterData()
    later: Masking = Masking()
    optional: Masking | None = None


class DemandingData(DataSettings):
    provenance: str | None = None

    @model_validator(mode="after")
    def _require_the_declaration(self):
        if self.provenance is None:
            raise ValueError("say where the data is from")
        return self


class DemandingScenario(Scenario):
    data: DemandingData


@pytest.fixture(params=["run", "sweep"])
def resume(request, tmp_path):
    """Goes on with a run or a sweep that this version began."""
    if request.param == "run":
        run_tiny(tmp_path, QUADRATIC)
    else:
        sweep_tiny(tmp_path, {})
        (tmp_path / "trials/0001/summary.json").unlink()
    return lambda overrides=None: getattr(fedmeta, request.param)(out=tmp_path, resume=True, overrides=overrides)


def upgrade(monkeypatch, scenario):
    monkeypatch.setattr("fedmeta.scenario.loading._validated", scenario.model_validate)


def test_new_scenario_keys_stop_no_resumption_until_they_are_changed(resume, monkeypatch, tmp_path):
    upgrade(monkeypatch, LaterScenario)
    before = contents(tmp_path)
    for key, value in {"data.later": 6, "later.dropouts": 0.2, "optional": {}}.items():
        with pytest.raises(InputError, match=f"cannot resume: {key}"):
            resume({key: value})
    assert contents(tmp_path) == before
    resume()
    resume({"data.later": 5})


def test_a_declaration_that_a_later_version_demands_may_be_given_once(resume, monkeypatch):
    upgrade(monkeypatch, DemandingScenario)
    monkeypatch.setattr("fedmeta.runs.resumption.DECLARATIONS", {"data.provenance": "ward"})
    with pytest.raises(ValueError, match="say where"):
        resume()
    resume({"data.provenance": "ward"})
    resume()
    with pytest.raises(InputError, match=r"cannot resume: data\.provenance was .ward. and is now .lab."):
        resume({"data.provenance": "lab"})
