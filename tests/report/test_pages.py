import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import fedmeta
from fedmeta.report.wording import format_epsilon
from tests.convex.problems import convex
from tests.report.pages import Page
from tests.support import chatter, contents, own_file, run_tiny, tiny
from tests.sweep.sweeps import EPSILON, QUADRATIC, RATE, TEXT, sweep_tiny

IDS = ["</title></svg><script>alert(1)</script>", "$x$ {{ 7 * 7 }}", "long" * 500, "病院の記録", '"><img src=x>']
NAME = "<script>$x$ данные.jsonl"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


@pytest.fixture(scope="module")
def sites(root):
    texts = dict(zip(IDS, chatter(5, records=12).values(), strict=True))
    public = own_file(root / "public.jsonl", chatter())["data.source"]
    return own_file(root / NAME, texts) | {
        "data.public_fraction": None,
        "data.public": public,
        "client": {"nominal_records": dict.fromkeys(IDS, 8), "max_participations": 3},
        "evaluation": {"holdout": "records", "records": 4, "clients": 5, "baselines": ["alone", "public_only"]},
    }


@pytest.fixture(scope="module")
def run(root, sites):
    return run_tiny(root / "run", sites | {"evaluation.every": 1})


@pytest.fixture(scope="module")
def comparison(root, sites):
    scenario = tiny(sites | {"compare.local.evaluation.steps": 0, "compare.global.evaluation.steps": 9})
    return fedmeta.compare(scenario, out=root / "comparison")


@pytest.fixture(scope="module")
def sweep(root):
    table = {"seeds": [0, 1], "metric": "loss.meta", "grid": {EPSILON: [1, 9], RATE: [0.1, 1e38]}}
    return sweep_tiny(root / "sweep", table)


@pytest.fixture
def copy_of(request, tmp_path):
    return lambda kind: shutil.copytree(request.getfixturevalue(kind).folder, tmp_path / "moved")


@pytest.mark.slow
def test_a_runs_page_has_the_stored_figures_and_users_text_as_text(run):
    page, accuracy = Page(run.folder), run.metrics["accuracy"]
    assert NAME in page.pieces
    top1, *_, gain = page.cells("baseline: public_only")
    assert top1 == f"{accuracy['public_only']:.1%}"
    assert float(gain.split()[0]) == pytest.approx(100 * (accuracy["personalized"] - accuracy["public_only"]))
    assert {client["id"] for client in run.metrics["scored_clients"]} == set(IDS)
    for client in run.metrics["scored_clients"]:
        own = (f"{client['accuracy'][name]:.1%}" for name in ("personalized", "meta", "public_only", "alone"))
        assert page.cells(client["id"]) == ["16", *own]
        assert any(piece.startswith(f"{client['id']}: ") for piece in page.pieces)  # on its bar
    assert "Too few rounds" not in page.text


def test_spending_is_the_ledgers_and_a_missing_guarantee_has_no_column(run):
    page = Page(run.folder)
    assert page.cells("participations") == ["clients", "task-global epsilon"]
    with closing(sqlite3.connect(run.folder / "ledger.sqlite")) as ledger:
        rows = ledger.execute("SELECT participations, count(*), max(task_global_epsilon) FROM spending GROUP BY 1")
        expected = {str(times): [str(clients), format_epsilon(epsilon)] for times, clients, epsilon in rows}
    assert len(expected) > 1
    assert {times: page.cells(times) for times in expected} == expected


def test_a_client_that_was_never_sampled_still_has_the_global_epsilon(tmp_path):
    result = fedmeta.run(convex("quadratic", {"privacy.protect": ["task_global", "global"]}), out=tmp_path)
    page = Page(tmp_path)
    assert page.cells("0")[1:] == ["0", format_epsilon(result.guarantees.global_.epsilon)]
    assert "No verdict: no client was scored" in page.text


def test_a_page_that_cannot_be_written_is_named(copy_of):
    folder = copy_of("run")
    (folder / "report.html").unlink()
    (folder / "report.html").mkdir()
    with pytest.raises(fedmeta.FedmetaError, match=r"cannot write .*report\.html: Is a directory"):
        fedmeta.write_report(folder)


def test_a_mechanism_without_noise_still_gives_a_page(tmp_path):
    result = fedmeta.run(convex("quadratic", {"privacy.task_global.noise_multiplier": 0.0}), out=tmp_path)
    assert result.guarantees.task_global.epsilon is None
    assert "This run is not private" in Page(tmp_path).text


def test_a_deployed_runs_scores_are_not_passed_off_as_the_sites(copy_of, run):
    folder = copy_of("run")
    (folder / "summary.json").write_text(json.dumps(run.metrics | {"deployed": True}))
    text = Page(fedmeta.write_report(folder).parent).text
    assert "No verdict: the coordinator holds no site's text" in text
    assert "accuracy on the coordinator's public text" in text
    assert "What each client gains" not in text


@pytest.mark.slow
def test_a_comparison_sets_each_arm_against_the_best_baseline_of_any(comparison):
    page, arms = Page(comparison.folder), comparison.arms
    rivals = [each.metrics["accuracy"]["public_only"] for each in arms.values()]
    assert min(rivals) < max(rivals)
    assert page.cells("baseline: public_only")[0] == f"{max(rivals):.1%}"
    for arm in ("local", "global"):
        own, (top1, *_, gain) = arms[arm].metrics["accuracy"]["personalized"], page.cells(arm)
        assert (top1, float(gain.split()[0])) == (f"{own:.1%}", pytest.approx(100 * (own - max(rivals))))
    assert page.text.count("the private model") == 3
    assert "--set evaluation.every=1" in page.text


def test_a_comparison_with_secret_noise_does_not_call_its_unprotected_model_publishable(tmp_path):
    fedmeta.compare(tiny({"seed": None}), out=tmp_path, arms=["none", "task_global"])
    assert "nothing of a trial without privacy is" in Page(tmp_path).text


def test_a_sweeps_epsilons_are_not_rounded_down(tmp_path):
    sweep_tiny(tmp_path, {"grid": {EPSILON: [1.23449]}})
    assert Page(tmp_path).cells("scenario")[1] == "1.235"


def test_a_sweeps_page_has_its_means_and_cost_and_a_trial_gets_a_page_on_request(sweep):
    page, best = Page(sweep.folder), sweep.analysis.best[0].score
    assert f"Best loss.meta: {best.value:.4g} ± {best.error:.2g} at epsilon 1 with rate 0.1" in page.text
    assert [row[1] for row in page.rows].count("diverged") == 2
    assert f"task-global: epsilon {format_epsilon(sweep.cost.task_global.epsilon)}" in page.text
    for trial in sweep.trials[:4:3]:
        assert not (trial.folder / "report.html").exists()
        assert "validation clients" in Page(fedmeta.write_report(trial.folder).parent).text


@pytest.mark.parametrize(
    ("scores", "error", "words"),
    [((1, 2), 0.01, "beyond noise"), ((1, 2), 0.3, "within noise"), ((1, 2), None, "could be chance")],
)
def test_a_sweeps_lead_is_weighed_against_its_noise(copy_of, scores, error, words):
    path = copy_of("sweep") / "sweep.json"
    stored = json.loads(path.read_text())
    for mean, score in zip(stored["means"], scores * 2, strict=True):
        mean |= {"score": score, "score_error": error}
    path.write_text(json.dumps(stored))
    headline = Page(fedmeta.write_report(path.parent).parent).text.partition("A sweep picks")[0]
    assert words in headline


def test_a_sweeps_values_stay_text(tmp_path):
    columns = [IDS[0], IDS[3]]
    data = TEXT | own_file(tmp_path / "chat.jsonl", {})
    rows = [{"client": who, **dict.fromkeys(columns, line)} for who, lines in chatter().items() for line in lines]
    (tmp_path / "chat.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    page = Page(sweep_tiny(tmp_path / "out", {"grid": {"data.text_column": columns}}, data).folder)
    assert all(page.cells(f"data.text_column = {column}") for column in columns)


def test_a_sweep_in_which_everything_diverges_says_so(tmp_path):
    sweep_tiny(tmp_path, {"grid": {RATE: [1e38]}}, QUADRATIC | {"privacy.protect": []})
    assert "No result: every trial diverged" in Page(tmp_path).text


@pytest.mark.parametrize("kind", ["run", "comparison", "sweep"])
def test_a_moved_folder_gives_the_same_page_again(copy_of, kind):
    folder = copy_of(kind)
    assert "This page is not publishable" in Page(folder).text
    first = (folder / "report.html").read_bytes()
    (folder / "report.html").unlink()
    assert fedmeta.write_report(folder).read_bytes() == first


@pytest.mark.parametrize(
    ("kind", "name", "content", "cause"),
    [
        ("run", "summary.json", None, "summary.json: No such file"),
        ("run", "summary.json", b'{"version": 1', "summary.json: Invalid JSON"),
        ("run", "summary.json", b'{"version": 1}', "summary.json: task: Field required"),
        ("run", "summary.json", b'{"version": 2}', "summary.json: version"),
        ("run", "privacy.json", b"[]", "privacy.json: Input should be"),
        ("run", "metrics.jsonl", None, "it has 0 rounds, and summary.json counts 3"),
        ("run", "metrics.jsonl", b"7\n", "metrics.jsonl: Input should be"),
        ("run", "scenario.toml", b"\xff", "scenario.toml: 'utf-8' codec"),
        ("run", "ledger.sqlite", b"no database", "ledger.sqlite"),
        ("comparison", "comparison.json", None, "comparison.json: No such file"),
        ("comparison", "local/privacy.json", None, "local is unfinished or damaged: privacy.json"),
        ("sweep", "sweep.json", None, "sweep.json: No such file"),
        ("sweep", "sweep.json", b'{"version": 1}', "sweep.json: data: Field required"),
    ],
)
def test_an_unfinished_or_damaged_folder_is_refused_and_keeps_its_page(copy_of, kind, name, content, cause):
    folder = copy_of(kind)
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    before = contents(folder)
    with pytest.raises(fedmeta.InputError, match=cause):
        fedmeta.write_report(folder)
    assert contents(folder) == before
