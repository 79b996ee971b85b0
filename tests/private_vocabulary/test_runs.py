"""A private vocabulary in a simulation: whose text is counted, what is stated, and what is charged."""

import json
import math
import shutil

import pytest
from scipy import stats

import fedmeta
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import FedmetaError, InputError
from fedmeta.privacy.ledger import read_spending
from fedmeta.runs.preparation import prepare
from fedmeta.runs.vocabulary import drawing
from fedmeta.runs.vocabulary.drawing import SimulatedWords
from tests.commands import run_command
from tests.privacy.reference import gaussian_epsilon, tightly_above
from tests.support import budget, chatter, contents, own_file, run_tiny, tiny

TEXTS = chatter(clients=60, records=12)
COMMON = {"red", "green", "blue", "cat", "dog", "runs", "sleeps"}
PRIVATE = {
    "data.public_fraction": None,
    "data.private_vocabulary": {"epsilon": 4.0},
    "client.batch_size": 8,
    **budget("task_global", 8.0),
    **budget("global", 8.0),
}
SECRET = {"seed": None}
SHARED = {"privacy.secure_aggregation": True, "client.steps": 1, "server.cohort": 10}
SWEEP = {"sweep.grid": {"server.rounds": [1, 2]}, "data.validation_fraction": 0.2, "evaluation.clients": 2}


@pytest.fixture
def settings(tmp_path):
    return lambda texts=TEXTS: own_file(tmp_path / "chat.jsonl", texts) | PRIVATE


def words_in(folder):
    return Vocabulary.from_file(folder / "tokenizer.json").words()


def chosen(overrides):
    return set(SimulatedWords().choose(prepare(tiny(overrides))))


@pytest.fixture
def draws(monkeypatch):
    """One entry for each time that private words are counted."""
    made, choose = [], drawing.choose_words
    monkeypatch.setattr(drawing, "choose_words", lambda *given: made.append(1) or choose(*given))
    return made


class StopInRoundTwo(fedmeta.Observer):
    def finished_round(self, report):
        if report.round == 2:
            raise KeyboardInterrupt


@pytest.mark.parametrize("protect", [["task_global"], ["global"], ["task_global", "global"]])
def test_an_outsider_recomputes_each_guarantee_within_its_budget(tmp_path, settings, protect):
    overrides = settings() | SECRET | {"privacy.protect": protect, "server.quorum": 1}
    planned = fedmeta.plan(tiny(overrides)).guarantees.to_json()
    folder = run_tiny(tmp_path / "run", overrides).folder
    stated = json.loads((folder / "privacy.json").read_text())
    assert stated == json.loads(planned)
    assert (stated["publishable"], stated["local"]["epsilon"], set(words_in(folder))) == (True, None, COMMON)
    for name in protect:
        guarantee, words = stated[name], stated[name]["vocabulary"]
        ((multiplier, rate, compositions),) = (each.values() for each in guarantee["events"])
        training = gaussian_epsilon(multiplier / compositions**0.5, guarantee["delta"] - words["delta"])
        choosing = gaussian_epsilon(words["event"]["noise_multiplier"], words["delta"] - words["threshold_delta"])
        assert guarantee["epsilon"] == tightly_above(training + choosing) == stated["all_runs"][name]["epsilon"]
        assert (rate, guarantee["budget"], guarantee["delta"], stated["all_runs"]["runs"]) == (1, 8, 1e-5, 1)
        assert guarantee["epsilon"] <= 8
        # The global guarantee trusts the server anyway.
        assert ("trusts" in guarantee) == ("trusts" in stated["all_runs"][name]) == (name == "task_global")
        charges = read_spending(folder / "ledger.sqlite")
        most = max(each.spend.global_ if name == "global" else each.spend.task_global for each in charges)
        assert most == pytest.approx(guarantee["epsilon"])
    report = (folder / "report.html").read_text()
    assert "include the private vocabulary" in report
    assert ("Hides from everyone but whoever counts" in report) == ("task_global" in protect)


def test_the_plan_bounds_an_attacker_who_sees_the_words_too(settings):
    forecast = fedmeta.plan(tiny(settings()))
    (event,), words = forecast.guarantees.task_global.events, forecast.guarantees.task_global.vocabulary.event
    shifts = event.compositions**0.5 / event.noise_multiplier, 1 / words.noise_multiplier
    exact, bound = (stats.norm.cdf(stats.norm.ppf(0.01) + shift) for shift in (math.hypot(*shifts), sum(shifts)))
    assert exact < forecast.detection["task_global"] == pytest.approx(bound, rel=1e-3)


@pytest.mark.parametrize("counting", ["pooled", "separate"])
def test_only_separate_counting_keeps_a_guarantee_that_trusts_nobody(settings, counting):
    overrides = settings() | SHARED | {"data.private_vocabulary.counting": counting}
    stated = fedmeta.plan(tiny(overrides)).guarantees.task_global
    public = {"data.private_vocabulary": None, "data.public_fraction": 0.2, "privacy.task_global.delta": 5e-6}
    training = fedmeta.plan(tiny(settings() | SHARED | public | budget("task_global", 4.0)))
    if counting == "pooled":
        assert (stated.epsilon_alone, bool(stated.trusts)) == (None, True)
    else:
        assert stated.epsilon_alone == pytest.approx(training.guarantees.task_global.epsilon_alone + 4, abs=0.01)
        assert stated.trusts is None


@pytest.mark.parametrize("counting", ["pooled", "separate"])
def test_a_string_that_one_person_typed_1000_times_never_appears(settings, counting):
    texts = chatter(clients=6, records=120)
    typist = prepare(tiny(settings(texts))).federation.training[0]
    overrides = settings(texts | {typist: [*texts[typist], *["hunter2"] * 1000]})
    overrides |= {"data.private_vocabulary.counting": counting}
    assert chosen(overrides) == COMMON
    assert chosen(overrides | {"data.private_vocabulary.least_clients": 1}) == COMMON | {"hunter2"}


def test_only_the_records_that_train_are_counted(settings):
    federation = prepare(tiny(settings() | {"data.validation_fraction": 0.3})).federation
    texts = TEXTS | {client: ["outside"] * 12 for client in (*federation.test, *federation.validation)}
    texts |= {f"small-{index}": ["unlisted"] * 2 for index in range(60)}
    assert chosen(settings(texts) | {"data.validation_fraction": 0.3, "data.min_records": 3}) == COMMON

    ordered = settings(dict.fromkeys(TEXTS, ("early", "early", "trains", "capped", "late", "late")))
    held_back = {"evaluation.holdout": "records", "evaluation.records": 2}
    assert chosen(ordered | held_back) == {"trains", "capped"}
    assert chosen(ordered | held_back | {"data.max_records": 1}) == {"trains"}


def test_a_person_counts_once_a_client_and_only_where_their_text_is_kept(tmp_path, settings):
    overrides = settings() | {"data.record_column": "person", "data.record_scope": "federation"}
    rows = [(client, f"{client}-{index}", line) for client in TEXTS for index, line in enumerate(TEXTS[client])]
    rows += [(client, "traveller", "itinerary") for client in TEXTS for _ in range(30)]
    lines = (json.dumps(dict(zip(("client", "person", "text"), row, strict=True))) + "\n" for row in rows)
    (tmp_path / "chat.jsonl").write_text("".join(lines))
    assert chosen(overrides | {"data.max_clients_per_record": 2}) == COMMON
    one, two = (prepare(tiny(overrides | {"data.max_clients_per_record": most})).budgets.vocabulary for most in (1, 2))
    assert two.mechanism.deviation == pytest.approx(2 * one.mechanism.deviation)


def test_planning_draws_nothing_and_resuming_draws_nothing_again(tmp_path, settings, draws):
    overrides, out = settings() | SECRET, tmp_path / "run"
    assert fedmeta.plan(tiny(overrides)).parameters == fedmeta.plan(tiny(settings(chatter(60, 1)))).parameters
    assert (draws, fedmeta.spent().entries) == ([], [])
    with pytest.raises(KeyboardInterrupt):
        run_tiny(out, overrides, observer=StopInRoundTwo())
    before = (out / "tokenizer.json").read_bytes()
    with pytest.raises(InputError, match=r"private_vocabulary\.epsilon was 4"):
        fedmeta.run(overrides={"data.private_vocabulary.epsilon": 3.0}, out=out, resume=True)
    assert fedmeta.run(out=out, resume=True).guarantees.all_runs.task_global.epsilon <= 8
    assert (draws, (out / "tokenizer.json").read_bytes(), len(fedmeta.spent().entries)) == ([1], before, 1)

    (out / "tokenizer.json").unlink()
    with pytest.raises(InputError, match="choosing its words again would go uncounted"):
        fedmeta.run(out=out, resume=True)
    assert run_tiny(tmp_path / "again", overrides).guarantees.all_runs.task_global.epsilon > 15.9
    assert draws == [1, 1]


def test_a_draw_that_finds_no_word_is_charged_and_training_is_not(tmp_path, settings):
    with pytest.raises(FedmetaError, match="no word is common enough"):
        run_tiny(tmp_path / "run", settings(chatter(clients=5, records=1)) | SECRET)
    (entry,) = fedmeta.spent().entries
    assert (entry.run.task_global.epsilon, entry.run.task_global.delta) == (pytest.approx(4, abs=0.01), 5e-6)


@pytest.mark.slow
def test_a_saved_tokenizer_carries_its_part_which_is_never_counted_twice(tmp_path, settings):
    parent = run_tiny(tmp_path / "parent", settings() | SECRET).folder
    copy = shutil.copy(parent / "tokenizer.json", tmp_path / "moved.json")
    child = (
        settings() | SECRET | {"data.private_vocabulary": None, "data.tokenizer": copy, **budget("task_global", 1.0)}
    )
    for changes, epsilon in (({}, 4 + 1), ({"model.weights": parent}, 8 + 1)):
        stated = fedmeta.plan(tiny(child | changes)).guarantees
        assert stated.task_global.epsilon == pytest.approx(epsilon, abs=0.01)
        assert stated.all_runs.task_global.epsilon == pytest.approx(8 + 1, abs=0.01)
        assert (stated.publishable, bool(stated.task_global.trusts)) == (True, True)
    assert not fedmeta.plan(tiny(child | {"privacy.protect": ["global"]})).guarantees.publishable


def test_a_seeded_draw_repeats_and_is_not_publishable(tmp_path, settings):
    first, second = (run_tiny(tmp_path / name, settings()).folder / "tokenizer.json" for name in "ab")
    assert first.read_bytes() == second.read_bytes()
    child = settings() | SECRET | {"data.private_vocabulary": None, "data.tokenizer": first}
    assert fedmeta.plan(tiny(child)).guarantees.reasons == ("unpublishable_tokenizer",)


@pytest.mark.slow
def test_it_extends_a_public_vocabulary_under_a_warm_start_and_whitening(tmp_path, settings):
    (tmp_path / "public.txt").write_text("the cat sleeps\nthe bird\n" * 20)
    changes = {"data.public": tmp_path / "public.txt", "data.private_vocabulary.counting": "pooled"}
    result = run_tiny(tmp_path / "run", settings() | SHARED | changes | {"data.private_vocabulary.words": 3})
    words, scenario = words_in(result.folder), fedmeta.load_scenario(result.folder / "scenario.toml")
    assert words[:4] == ["the", "bird", "cat", "sleeps"]
    assert len(COMMON.intersection(words[4:]) - {"cat", "sleeps"}) == len(words[4:]) == 3
    assert (scenario.model.warm_start, scenario.server.whitening) == (True, True)


@pytest.mark.slow
def test_generated_clients_add_their_own_words_to_the_public_ones(tmp_path):
    overrides = {"data.clients": 60, "data.records": 20, "data.private_vocabulary.epsilon": 8.0}
    public = prepare(tiny()).federation.vocabulary.words()
    words = words_in(run_tiny(tmp_path / "run", overrides).folder)
    assert words[: len(public)] == public
    assert len(public) < len(words) <= len(public) + 15


@pytest.mark.slow
def test_each_trial_of_a_sweep_pays_for_one_draw_even_if_it_is_begun_again(tmp_path, settings, draws, monkeypatch):
    scenario, out = tiny(settings() | SECRET | SWEEP), tmp_path / "sweep"
    with monkeypatch.context() as patch:
        patch.setattr("fedmeta.runs.preparation.Preparation.start", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fedmeta.sweep(scenario, out=out)
    cost = fedmeta.sweep(out=out, resume=True).cost
    assert len(draws) == cost.trials
    assert (cost.task_global.epsilon, bool(cost.task_global.trusts)) == (pytest.approx(8 * cost.trials, abs=0.05), True)
    child = (
        settings() | SECRET | {"data.private_vocabulary": None, "data.tokenizer": out / "trials/0001/tokenizer.json"}
    )
    assert fedmeta.plan(tiny(child)).guarantees.task_global.epsilon == pytest.approx(8 * cost.trials + 8, abs=0.05)


@pytest.mark.parametrize(
    ("command", "changes", "cause"),
    [
        (fedmeta.run, {"privacy.protect": ["task_global", "local"]}, "cannot keep local privacy"),
        (
            fedmeta.run,
            {"privacy.protect": ["global"], "data.private_vocabulary.counting": "separate"},
            "name one alone",
        ),
        (fedmeta.run, SHARED, "trusts nobody with a client's words"),
        (fedmeta.run, {"data.private_vocabulary.epsilon": 8.0}, "must leave at least"),
        (fedmeta.run, {"model.weights": "earlier"}, "give that run's tokenizer.json"),
        (fedmeta.run, {"data.private_vocabulary": "yes"}, "must be true, false or a table"),
        (fedmeta.run, {"data.source": "quadratic", "data.vocabulary": None, "data.window": None}, "the task is"),
        (fedmeta.compare, {}, "share one vocabulary"),
        (fedmeta.sweep, SWEEP | {"sweep.clients": "public"}, "spends no budget"),
    ],
)
def test_what_would_make_a_guarantee_untrue_is_refused_before_the_data_is_read(tmp_path, command, changes, cause):
    overrides = PRIVATE | {"data.source": tmp_path / "absent.csv", "data.clients": None, "data.records": None}
    with pytest.raises(InputError, match=cause):
        command(tiny(overrides | changes), out=tmp_path / "out")
    assert not contents(tmp_path)


def test_the_refusal_of_a_run_without_public_text_names_it(settings):
    with pytest.raises(InputError, match=r"data\.private_vocabulary = true"):
        fedmeta.plan(tiny(settings() | {"data.private_vocabulary": False}))


def test_the_warning_of_unknown_words_says_how_to_get_more(tmp_path, settings):
    texts = {client: [f"{line} {client[5:]}a {client[5:]}b" for line in lines] for client, lines in TEXTS.items()}
    overrides = settings(texts) | {"evaluation.clients": 10}
    assert not any("unknown" in each for each in fedmeta.plan(tiny(overrides)).warnings)
    warnings = run_tiny(tmp_path / "run", overrides).metrics["warnings"]
    assert any("larger data.private_vocabulary.epsilon" in each for each in warnings)


@pytest.mark.slow
def test_init_with_a_file_and_two_columns_gives_a_publishable_model(tmp_path):
    rows = [f"{client},{line}\n" for client, lines in TEXTS.items() for line in lines]
    (tmp_path / "export.csv").write_text("".join(["sender,body\n", *rows]))
    run_command(tmp_path, "init")
    file = tmp_path / "scenario.toml"
    assert fedmeta.load_scenario(file).private_vocabulary is None
    assert fedmeta.load_scenario(file).resolved().model.warm_start is True
    text = file.read_text().replace('source = "phones"', 'source = "export.csv"')
    text = text.replace('# client_column = "client"', 'client_column = "sender"')
    file.write_text(text.replace('# text_column = "text"', 'text_column = "body"'))
    for command in (["data"], ["plan"], ["run", "--out", "run", "--set", "simulation.workers=0"]):
        status, _, errors = run_command(tmp_path, *command, "scenario.toml")
        assert status == 0, errors
    stated = json.loads((tmp_path / "run/privacy.json").read_text())
    assert (stated["publishable"], stated["task_global"]["budget"]) == (True, 8)
    assert set(words_in(tmp_path / "run")) == COMMON
    assert run_command(tmp_path, "suggest", "run", "red cat").status == 0


@pytest.mark.slow
def test_a_trial_without_words_comes_last_and_is_not_drawn_again(tmp_path, settings):
    grid = {"sweep.grid": {"data.private_vocabulary.epsilon": [0.001, 4.0]}}
    out = tmp_path / "sweep"
    result = fedmeta.sweep(tiny(settings() | SECRET | SWEEP | grid), out=out)
    assert [each.score is None for each in result.trials] == [True, False]
    shutil.rmtree(out / "trials/0001")
    for name in ("0001.words.json", "0001.begun"):
        (out / "trials" / name).unlink()
    with pytest.raises(InputError, match="choosing its words again would go uncounted"):
        fedmeta.sweep(out=out, resume=True)


def test_which_records_are_blank_does_not_depend_on_the_chosen_words():
    for words in (["hello"], ["hello", "😀"]):
        assert len(Vocabulary.from_words([]).extended(words).encode(["😀"])[0]) == 1


@pytest.mark.slow
def test_a_try_that_never_began_leaves_no_words_to_the_next(tmp_path, settings):
    texts = {client: [f"{line} only{client[5:]}" for line in lines] for client, lines in TEXTS.items()}
    plain = settings(texts) | SECRET | {"data.private_vocabulary": None}
    out = run_tiny(tmp_path / "run", plain | {"privacy.protect": []}).folder
    assert set(words_in(out)) > COMMON
    (out / ".unbegun").touch()
    (out / "metrics.jsonl").unlink()
    public = own_file(tmp_path / "public.jsonl", {"leaflet": ["quick brown fox"]})["data.source"]
    run_tiny(out, plain | {"data.public": public}, resume=True)
    assert set(words_in(out)) == {"quick", "brown", "fox"}
