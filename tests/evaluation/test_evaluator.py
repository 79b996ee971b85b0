from copy import deepcopy

import pytest
import torch

from fedmeta.evaluation.evaluator import Evaluator
from fedmeta.evaluation.fitting import personalize
from fedmeta.evaluation.jobs import WarmModel, score_meta_model
from fedmeta.evaluation.settings import PersonalizationSettings
from fedmeta.runs.preparation import prepare
from fedmeta.tasks.task import ScoredClient, seeded_model
from fedmeta.training.flat import FlatModel
from tests.models import zoo
from tests.support import chatter, own_file, tiny, weights_of


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def baselines(tmp_path):
    """The scores of some baselines, and how many jobs it took to get them."""

    def score(names, overrides=None, texts=None):
        data = own_file(tmp_path / "rows.jsonl", texts or chatter())
        preparation = prepare(tiny(data | {"evaluation": {"clients": 1, "baselines": names}} | (overrides or {})))
        done = []

        def run_all(jobs):
            done.extend(job() for job in jobs)
            return iter(done)

        return Evaluator(preparation.plan.task, preparation.holdout, run_all).baselines(), len(done)

    return score


@pytest.fixture(scope="module")
def scored():
    preparation = prepare(tiny({"evaluation": {"clients": 3, "steps": 3, "learning_rate": 0.5, "batch_size": 999}}))
    return preparation.plan.task, preparation.holdout.scored_clients(), preparation.scenario.evaluation


@pytest.mark.parametrize("name", ["lstm", "transformer"])
def test_personalization_is_plain_sgd_on_the_words_mean_loss_at_a_falling_rate(scored, name):
    task, clients, settings = scored
    task = task.model_copy(update={"model": task.model.model_copy(update={"name": name})})
    module = seeded_model(task, seed=1)
    model = FlatModel(deepcopy(module))
    personalize(task, model, clients[0].earlier, settings)

    windows = torch.tensor(clients[0].earlier).long()
    targets = windows[:, 1:].where(windows[:, 1:] != task.unknown_id, -1)
    for rate in (0.5, 0.5 * 2 / 3, 0.5 / 3):
        module.zero_grad()
        logits = module(windows[:, :-1].clamp(min=0)).transpose(1, 2)
        torch.nn.functional.cross_entropy(logits, targets, ignore_index=-1).backward()
        torch.optim.SGD(module.parameters(), lr=rate).step()
    torch.testing.assert_close(model.weights, weights_of(module))


def test_without_a_number_of_steps_personalization_takes_its_passes(scored):
    task, clients, _ = scored

    def personalized(**settings):
        model = FlatModel(seeded_model(task, seed=1))
        personalize(task, model, clients[0].earlier[:6], PersonalizationSettings(batch_size=2, **settings))
        return model.weights

    assert personalized(passes=3).equal(personalized(steps=9))
    assert not personalized(passes=3).equal(personalized(passes=3, steps=8))


def test_each_client_personalizes_from_the_meta_model_and_leaves_it_unchanged(scored):
    task, clients, settings = scored
    weights = weights_of(seeded_model(task, seed=1)).numpy()
    before = weights.copy()
    together = score_meta_model(WarmModel(task), clients[:2], weights, settings)
    first, second = (score_meta_model(WarmModel(task), [client], weights, settings) for client in clients[:2])
    assert together == {name: first[name] | second[name] for name in ("meta", "personalized")}
    assert together["meta"] != together["personalized"]
    assert (weights == before).all()


def test_each_score_stays_with_its_client_when_jobs_hold_several():
    preparation = prepare(tiny({"data.clients": 100, "evaluation": {"clients": 18, "steps": 0}}))
    task, federation = preparation.plan.task, preparation.federation
    module = seeded_model(task, seed=1)
    evaluator = Evaluator(task, preparation.holdout, lambda jobs: (job() for job in jobs))
    by_client = evaluator.score(weights_of(module))["meta"]
    assert list(by_client) == list(federation.test[:18])
    for client, score in by_client.items():
        records = federation.records(client)
        assert score == task.score(module, ScoredClient(None, records[int(0.8 * len(records)) :].windows))


@pytest.mark.slow
def test_the_trained_baselines_learn_a_repeated_phrase(baselines):
    texts = dict.fromkeys(chatter(), ("one two three four",) * 16 + ("one two three",) * 4)
    scores, _ = baselines(["alone", "public_only", "bigram"], texts=texts)
    assert scores.keys() == {"alone", "public_only", "bigram"}
    assert all(0 < each["words"] == each["first_guesses"] for score in scores.values() for each in score.values())


def test_baselines_that_need_public_text_are_left_out_without_it(baselines):
    scores, _ = baselines(["unigram", "alone", "public_only"], {"privacy.protect": [], "data.public_fraction": None})
    assert list(scores) == ["alone"]


def test_a_baseline_is_reused_when_only_training_changes(baselines):
    two = {"evaluation.clients": 2}
    scores, jobs = baselines(["unigram", "alone"], two)
    assert (jobs, len({each["loss"] for each in scores["alone"].values()})) == (3, 2)
    assert baselines(["unigram", "alone"], two | {"seed": 5, "client.learning_rate": 9.0}) == (scores, 0)


@pytest.mark.parametrize(
    "change",
    [
        {"texts": chatter(seed=1)},
        {"overrides": {"data.public_fraction": 0.5}},
        {"overrides": {"evaluation.clients": 2}},
        {"overrides": {"evaluation.steps": 1}},
        {"overrides": {"model.hidden": 9}},
    ],
)
def test_a_baseline_is_computed_again_when_its_inputs_change(baselines, change):
    baselines(["public_only"])
    assert baselines(["public_only"], **change)[1] == 1


@pytest.mark.parametrize("kept_bytes", [0, 20, -1])
def test_a_damaged_cache_entry_is_computed_again(baselines, tmp_path, kept_bytes):
    first = baselines(["unigram"])
    (entry,) = (tmp_path / "cache").rglob("*.baseline")
    entry.write_bytes(entry.read_bytes()[:kept_bytes])
    assert baselines(["unigram"]) == first


@pytest.mark.slow
def test_nothing_of_a_factorys_model_is_kept(baselines, tmp_path):
    own = {"model.name": zoo.perceptron, "model.embedding": None, "model.hidden": None}
    assert baselines(["public_only"], own)[1] == 1
    assert not (tmp_path / "cache" / "fedmeta" / "baselines").exists()
    baselines(["public_only"])
    assert (tmp_path / "cache" / "fedmeta" / "baselines").exists()
