import re
import shutil

import pytest
import yaml
from markdown_it import MarkdownIt

import fedmeta
from fedmeta.exports.card import model_card
from fedmeta.exports.source import read_source
from fedmeta.privacy.guarantees import Total, Units
from fedmeta.privacy.provenance import UNPROTECTED, Provenance
from fedmeta.report.wording import format_epsilon
from tests.export.models import PRIVATE, ancestor, built_in, stored
from tests.support import chatter, own_file, run_tiny, tiny

SECRET = {"seed": None}
SHARED = {"privacy.secure_aggregation": True, "client.steps": 1, "server.cohort": 8, "server.rounds": 2}
NONE = [("none", "-")] * 3


def card_of(folder):
    return model_card(read_source(folder, None, None), "onnx")


def figures_in(card):
    return re.findall(r"^\| (?:task-global|local|global) \| (\S+) \| (\S+) \|", card, re.MULTILINE)


def figures_of(cost):
    return [(format_epsilon(each.epsilon), f"{each.delta:g}" if each.delta else "-") for _, each in cost.items()]


def on_own_file(tmp_path):
    (public := tmp_path / "public.txt").write_text("red green blue cat dog runs sleeps\n")
    own = own_file(tmp_path / "chat.jsonl", chatter(30, 8))
    return own | SECRET | {"data.public_fraction": None, "data.public": str(public)}


@pytest.mark.parametrize(
    "protect", [["task_global"], ["local"], ["global"], ["task_global", "local", "global"]], ids=str
)
def test_the_figures_are_the_runs_with_its_ancestors_and_need_no_privacy_json(tmp_path, protect):
    settings = SECRET | {"privacy.protect": protect}
    first = run_tiny(tmp_path / "first", settings)
    second = run_tiny(tmp_path / "second", settings | {"model.weights": str(first.folder)})
    (second.folder / "privacy.json").unlink()
    assert figures_in(card_of(first.folder)) == figures_of(first.guarantees) != figures_of(second.guarantees)
    assert figures_in(card := card_of(second.folder)) == figures_of(second.guarantees)
    assert "include 1 earlier run" in card
    assert f"A record is {second.guarantees.record}." in card
    assert "NOT publishable" not in card
    assert yaml.safe_load(card.split("---\n")[1])["tags"][-1] == "differential-privacy"


def test_shared_noise_states_its_assumption_and_what_is_left_without_it(tmp_path):
    run = run_tiny(tmp_path / "run", SECRET | SHARED)
    card, guarantee = card_of(run.folder), run.guarantees.task_global
    assert figures_in(card) == figures_of(run.guarantees)
    assert guarantee.assumes in card
    assert f"If not, epsilon is {format_epsilon(guarantee.epsilon_alone)}." in card


def test_whom_a_guarantee_trusts_is_named(tmp_path):
    trusting = Total(epsilon=1, delta=1e-6, neighbours="record_added_or_removed", trusts="The counter sees the words.")
    card = card_of(stored(tmp_path / "run", built_in(), Provenance.of(ancestor(task_global=trusting), ancestor())))
    assert figures_in(card)[0] == ("3", "2e-06")
    assert "everyone but whoever counts" in card
    assert trusting.trusts in card


def test_an_ancestor_with_other_records_leaves_no_figure(tmp_path):
    earlier = ancestor(units=Units(record="column patient", client="column client"))
    assert figures_in(card_of(stored(tmp_path / "run", built_in(), Provenance.of(earlier, ancestor())))) == NONE


@pytest.mark.slow
def test_a_trial_costs_its_whole_sweep(tmp_path):
    grid = {
        "sweep.grid": {"client.learning_rate": [0.5, 1.0]},
        "evaluation.group": "validation",
        "evaluation.clients": 2,
    }
    fedmeta.sweep(tiny(SECRET | grid | {"data.validation_fraction": 0.2}), out=tmp_path / "sweep")
    trial = tmp_path / "sweep" / "trials" / "0001"
    stated = fedmeta.Guarantees.model_validate_json((trial / "privacy.json").read_text())
    assert figures_in(card_of(trial)) == figures_of(stated.study) != figures_of(stated)
    assert "one of 2 trials" in card_of(trial)


@pytest.mark.slow
def test_an_arm_beside_one_without_privacy_has_figures_only_on_a_condition(tmp_path):
    fedmeta.compare(tiny(SECRET), out=tmp_path / "arms", arms=["none", "task_global"])
    arm = tmp_path / "arms" / "task_global"
    stated = fedmeta.Guarantees.model_validate_json((arm / "privacy.json").read_text())
    assert figures_in(card_of(arm)) == NONE + figures_of(stated)
    assert "The trials together have no guarantee" in card_of(arm)


@pytest.mark.parametrize(
    ("provenance", "reason"),
    [(Provenance.merged([PRIVATE, UNPROTECTED]), "is not private"), (Provenance.of(), "without saying")],
    ids=["personalized at a site", "no run"],
)
def test_an_unprotected_model_has_no_figure_whatever_lies_beside_it(tmp_path, provenance, reason):
    folder = stored(tmp_path / "model", built_in(), provenance)
    shutil.copy(run_tiny(tmp_path / "run", SECRET).folder / "privacy.json", folder)
    _, front, body = card_of(folder).split("---\n", 2)
    assert figures_in(body) == NONE
    assert re.match(f"\n> .*NOT publishable.*{reason}", body)
    assert yaml.safe_load(front)["tags"][-1] == "not-publishable"


def test_the_total_on_the_data_comes_only_from_the_models_own_folder(tmp_path):
    first, second = (run_tiny(tmp_path / name, on_own_file(tmp_path)).folder for name in ("first", "second"))
    assert "over 2 runs with secret noise" in card_of(second)
    assert str(tmp_path) not in card_of(second)
    shutil.copy(second / "model.safetensors", first)
    assert "The total on this data" not in card_of(first)


def test_a_users_text_stays_text(tmp_path):
    name = "a|b <img src=x> [c](d) *e* `f` &amp; \\ https://example.org\n# g"
    provenance = Provenance.of(ancestor(record=name, units=Units(record=name, client=name)))
    card = card_of(stored(tmp_path / "run", built_in(), provenance))
    blocks = MarkdownIt().enable("table").parse(card.split("---\n", 2)[2])
    holding = [block.children for block in blocks if "img" in block.content]
    assert len(holding) == 3
    assert all(each.type == "text" and name.replace("\n", "\\n") in each.content for (each,) in holding)
