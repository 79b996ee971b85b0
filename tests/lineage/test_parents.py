import json
import math
import shutil

import pytest
import safetensors.torch
from tokenizers import Tokenizer, models, pre_tokenizers

import fedmeta
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.deploy.coordinator.study import DeployedStudy
from fedmeta.runs.model_file import read_model, save_model
from fedmeta.runs.tasks import federation_of
from fedmeta.scenario.loading import scenario_to_toml
from tests.commands import run_command
from tests.lineage.people import TWO_TRIALS, WORDS, child_of, epsilon, messages, published
from tests.privacy.reference import gaussian_epsilon
from tests.support import own_file, run_tiny, tiny


@pytest.fixture
def run(tmp_path, private):
    return lambda name, changes=(), **options: run_tiny(tmp_path / name, private | dict(changes), **options).folder


@pytest.fixture
def plan(private):
    return lambda changes: fedmeta.plan(tiny(private | changes)).guarantees


def test_each_generation_adds_once_and_the_events_give_the_runs_own_part(run):
    whole = {"client.batch_size": 8}
    first = run("first", whole)
    third = run("third", whole | child_of(run("second", whole | child_of(first))))
    stated = published(third)["task_global"]
    (event,) = stated["events"]
    own = gaussian_epsilon(event["noise_multiplier"] / math.sqrt(event["compositions"]), stated["own"]["delta"])
    assert stated["own"]["epsilon"] == pytest.approx(own, rel=1e-3)
    assert (stated["epsilon"], stated["delta"]) == pytest.approx((3 * own, 3e-5), rel=1e-3)
    assert published(third)["publishable"]
    assert "include 2 earlier runs" in (third / "report.html").read_text()


@pytest.mark.parametrize(
    ("parent", "generations"),
    [({"seed": 3}, 3), ({"privacy.protect": []}, None), ({"data.public": None, "data.public_fraction": 0.3}, 3)],
)
@pytest.mark.slow
def test_a_renamed_copy_of_an_unpublishable_model_spoils_its_descendants(tmp_path, run, plan, parent, generations):
    first = run("first", parent)
    copies = {
        "model.weights": str(shutil.copy(first / "model.safetensors", tmp_path / "public-start.safetensors")),
        "data.tokenizer": str(shutil.copy(first / "tokenizer.json", tmp_path / "words.json")),
    }
    shutil.rmtree(first)
    third = plan(child_of(run("second", copies)))
    assert "unpublishable_weights" in third.reasons
    assert not third.publishable
    assert third.task_global.epsilon == (generations and pytest.approx(generations * third.task_global.own.epsilon))


def test_a_tokenizer_of_private_words_voids_the_guarantee_even_through_another_run(run, plan):
    first = run("first", {"privacy.protect": [], "data.public": None})
    second = run("second", {"data.tokenizer": str(first / "tokenizer.json")})
    third = plan({"data.tokenizer": str(second / "tokenizer.json")})
    assert epsilon(second) is third.task_global.epsilon is None
    assert "unpublishable_tokenizer" in third.reasons


@pytest.mark.parametrize("parent", [{}, {"seed": 0}, {"privacy.protect": []}])
@pytest.mark.slow
def test_a_tokenizer_from_public_text_costs_nothing(run, plan, parent):
    child = plan({"data.tokenizer": str(run("first", parent) / "tokenizer.json"), "data.public": None})
    assert (child.publishable, child.task_global) == (True, plan({}).task_global)


def test_a_tokenizer_loads_in_plain_tokenizers_and_is_unknown_once_they_have_saved_it(tmp_path, run, plan, private):
    plain = Tokenizer.from_file(str(run("first") / "tokenizer.json"))
    assert Vocabulary.from_json(plain.to_str()).to_json() == federation_of(tiny(private)).vocabulary.to_json()
    plain.save(str(tmp_path / "saved.json"))
    given = {"data.tokenizer": str(tmp_path / "saved.json")}
    assert "unknown_origin" in plan(given | {"data.public": None}).reasons
    assert plan(given).publishable, "the public corpus gives this very vocabulary"


def test_a_parents_public_clients_stay_outside(run):
    phones = {"data.source": "phones", "data.clients": 24, "data.records": 8, "data.public": None}
    first = run("first", phones | {"data.public_fraction": 0.3})
    second = run("second", {"data.tokenizer": str(first / "tokenizer.json")})
    count = published(first)["public_clients"]
    assert f"outside every guarantee: at least {count}." in (second / "report.html").read_text()
    assert epsilon(second) == epsilon(first)


def test_a_parents_training_client_who_agrees_to_be_public_is_counted_as_outside(run, plan, private):
    first, agreed = run("first"), list(federation_of(tiny(private)).training[:2])
    child = plan(child_of(first) | {"data.public": None, "data.public_clients": agreed})
    assert (child.publishable, child.public_clients) == (True, 2)
    assert child.task_global.epsilon == pytest.approx(2 * epsilon(first))


def test_files_from_elsewhere_are_declared_public_and_every_descendant_says_so(tmp_path, run, plan):
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["?", *WORDS])}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "words.json"))
    given = {"data.tokenizer": str(tmp_path / "words.json")}
    safetensors.torch.save_model(fedmeta.load_model(run("any", given)), tmp_path / "start.safetensors")
    first = run("first", given | {"model.weights": str(tmp_path / "start.safetensors")})
    assert epsilon(first) == epsilon(tmp_path / "any")
    assert "model.weights was not written by fedmeta" in (first / "report.html").read_text()
    second = plan(child_of(first))
    assert (second.publishable, set(second.declared_public)) == (True, {"model.weights", "data.tokenizer"})


def test_a_model_saved_with_no_origin_gives_no_guarantee(run, plan):
    first = run("first")
    save_model(first / "model.safetensors", *read_model(first))
    child = plan(child_of(first))
    assert "unknown_origin" in child.reasons
    assert child.task_global.epsilon is None


def test_a_trial_costs_its_whole_sweep_once(tmp_path, private, plan):
    first = fedmeta.sweep(tiny(private | {"sweep": TWO_TRIALS}), out=tmp_path / "first")
    one = epsilon(first.trials[0].folder)
    assert plan(child_of(first.trials[0].folder)).task_global.epsilon == pytest.approx(3 * one)
    starts = {"grid": {"model.weights": [str(each.folder) for each in first.trials]}}
    second = fedmeta.sweep(tiny(private | {"sweep": starts}), out=tmp_path / "second")
    assert second.cost.task_global.epsilon == second.all_runs.task_global.epsilon == pytest.approx(4 * one)
    assert plan(child_of(second.trials[1].folder)).task_global.epsilon == pytest.approx(5 * one)


def test_an_arm_of_a_comparison_with_no_guarantee_passes_none_on(tmp_path, private, plan):
    fedmeta.compare(tiny(private), out=tmp_path / "arms", arms=["none", "task_global"])
    assert plan(child_of(tmp_path / "arms/task_global")).reasons == ("no_guarantee",)


def test_a_global_guarantee_counts_twice_beside_a_local_one(run, plan):
    first = run("first", {"privacy.protect": ["global"]})
    child = plan(child_of(first) | {"privacy.protect": ["local"]})
    assert child.global_.epsilon == pytest.approx(2 * published(first)["global"]["epsilon"] + child.local.own.epsilon)
    assert (child.global_.neighbours, child.local.epsilon) == ("client_data_replaced", None)


@pytest.mark.parametrize("protect", ["task_global", "local"])
def test_a_guarantee_for_rows_is_none_for_patients(tmp_path, run, plan, protect):
    first = run("first", {"privacy.protect": [protect]})
    rows = [json.loads(line) for line in (tmp_path / "chat.jsonl").read_text().splitlines()]
    (tmp_path / "chat.jsonl").write_text(
        "".join(json.dumps(row | {"case": i // 2}) + "\n" for i, row in enumerate(rows))
    )
    child = plan(child_of(first) | {"data.record_column": "case"})
    if protect == "local":
        assert child.task_global.epsilon == pytest.approx(published(first)["local"]["epsilon"] + epsilon(run("own")))
    else:
        assert (child.task_global.epsilon, child.reasons) == (None, ("no_guarantee", "other_unit"))


def test_a_parent_on_other_data_composes_since_the_people_may_be_the_same(tmp_path, run, plan):
    other = own_file(tmp_path / "other.jsonl", messages(seed=1))["data.source"]
    first = run("first", {"data.source": other})
    assert plan(child_of(first)).task_global.epsilon == pytest.approx(2 * epsilon(first))


def test_the_best_attacker_gains_from_the_parent_too(run, private):
    alone, child = (fedmeta.plan(tiny(private | each)) for each in ({}, child_of(run("first"))))
    assert alone.detection["task_global"] < child.detection["task_global"] < 1


def test_resuming_without_the_first_weights_does_not_shed_them(run, plan):
    second = run("second", child_of(run("first", {"seed": 0})))
    before, model = published(second), (second / "model.safetensors").read_bytes()
    run("second", resume=True)
    assert (published(second), (second / "model.safetensors").read_bytes()) == (before, model)
    (second / "lineage.json").unlink()
    with pytest.raises(fedmeta.InputError, match=r"lineage\.json is missing"):
        run("second", resume=True)


def test_seeded_runs_repeat_byte_for_byte_and_publish_no_seed(run):
    seeded = {"seed": 987654321}
    runs = [run(f"child-{name}", seeded | child_of(run(name, seeded))) for name in "ab"]
    for file in ("model.safetensors", "tokenizer.json", "privacy.json"):
        first, second = ((folder / file).read_bytes() for folder in runs)
        assert first == second
        assert b"987654321" not in first


def test_a_statement_holds_nothing_computed_from_a_seeded_parents_private_data(tmp_path, run):
    def statement(name, texts):
        own_file(tmp_path / "chat.jsonl", texts)
        return published(run(f"child-{name}", {"seed": 2} | child_of(run(name, {"seed": 1}))))

    assert statement("a", messages()) == statement("b", messages(seed=1))


def test_a_damaged_mark_is_refused(run, plan):
    file = run("first") / "tokenizer.json"
    content = json.loads(file.read_text())
    del content["model"]["fedmeta"]["reasons"]
    file.write_text(json.dumps(content))
    with pytest.raises(fedmeta.InputError, match="cannot read the guarantee"):
        plan({"data.tokenizer": str(file)})


def test_a_deployed_study_inherits_too_and_its_copy_of_the_tokenizer_keeps_the_mark(tmp_path, run, plan, private):
    first = run("first", {"privacy.protect": [], "data.public": None})
    study = DeployedStudy("notes", tiny(private | child_of(first)), None)
    assert "unpublishable_weights" in study.prepare({"ward": 8}).guarantees.reasons
    (tmp_path / "copy.json").write_text(study.tokenizer_json)
    assert Vocabulary.from_file(tmp_path / "copy.json").to_json() == study.vocabulary.to_json()
    assert plan({"data.tokenizer": str(tmp_path / "copy.json")}).reasons == ("no_guarantee", "unpublishable_tokenizer")


def test_a_tokenizer_of_public_text_that_a_protected_run_refuses_is_not_public(tmp_path, run, plan):
    own_file(tmp_path / "chat.jsonl", messages(words=9))
    own_file(tmp_path / "part.jsonl", messages(words=9, clients=3))
    leaking = {"data.public": str(tmp_path / "part.jsonl")}
    with pytest.raises(fedmeta.InputError, match="private text would be public"):
        plan(leaking)
    first = run("first", leaking | {"privacy.protect": []})
    assert "unpublishable_tokenizer" in plan({"data.tokenizer": str(first / "tokenizer.json")}).reasons


def test_a_comparison_names_the_private_arm_that_its_parent_leaves_unpublishable(tmp_path, private, run):
    (tmp_path / "s.toml").write_text(scenario_to_toml(tiny(private | child_of(run("first")))))
    shown = run_command(tmp_path, "compare", "s.toml", "--arm=global", "--arm=local", "--out=arms").out
    assert [published(tmp_path / "arms" / arm)["publishable"] for arm in ("global", "local")] == [False, True]
    for text in (" ".join(shown.split()), (tmp_path / "arms" / "report.html").read_text()):
        assert "The global model is NOT publishable" in text
        assert "That holds for private trials" not in text


def test_no_trial_is_publishable_if_the_sweep_and_its_parent_share_no_guarantee(tmp_path, private, run):
    parent = child_of(run("first", {"privacy.protect": ["global"]}))
    grid = {"sweep.grid": {"privacy.protect": [["local"], ["task_global"]]}}
    sweep = fedmeta.sweep(tiny(private | parent | grid), out=tmp_path / "sweep")
    assert not sweep.cost.is_bounded
    assert published(sweep.trials[0].folder)["reasons"] == ["uncovered_selection"]
