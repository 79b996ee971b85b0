import json

import pytest
import torch
from safetensors import safe_open

import fedmeta
from fedmeta.errors import InputError
from tests.support import chatter, own_file, run_tiny, tiny

BASELINES = ["unigram", "bigram", "alone", "public_only"]
MARKUP = "<script>alert(1)"


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    texts = {MARKUP + client: lines for client, lines in chatter().items()}
    data = own_file(tmp_path_factory.mktemp("data") / f"{MARKUP}.jsonl", texts)
    scores = {"data.test_fraction": 0.4, "evaluation": {"clients": 2, "every": 2, "baselines": BASELINES}}
    return data | scores | {"seed": 987654321, "client.nominal_records": dict.fromkeys(texts, 8), "server.cohort": 2}


@pytest.fixture(scope="module")
def result(tmp_path_factory, settings):
    return run_tiny(tmp_path_factory.mktemp("run"), settings)


def read_json(result, name):
    return json.loads((result.folder / name).read_text())


@pytest.mark.slow
def test_the_folder_holds_the_files_of_a_run_and_no_others(result):
    assert {path.name for path in result.folder.iterdir()} - {".lock"} == {
        *("model.safetensors", "tokenizer.json", "privacy.json", "scenario.toml", "summary.json"),
        *("metrics.jsonl", "report.html", "ledger.sqlite", "checkpoint.safetensors", "lineage.json"),
    }


def test_the_summary_holds_the_counts_and_every_score(result):
    summary = read_json(result, "summary.json")
    assert summary == result.metrics
    assert [summary[key] for key in ("version", "rounds", "clients", "client_updates")] == [1, 3, 20, 6]
    assert summary["updates_per_second"] == 4 / sum(entry["seconds"] for entry in result.history[1:])
    assert set(summary["accuracy"]) == set(summary["perplexity"]) == {"meta", "personalized", *BASELINES}
    assert all(0 <= accuracy <= 1 for accuracy in summary["accuracy"].values())
    assert all(perplexity > 1 for perplexity in summary["perplexity"].values())


def test_the_clients_own_scores_add_up_to_the_pooled_ones(result):
    summary, clients = result.metrics, result.metrics["scored_clients"]
    assert len({client["id"] for client in clients if client["id"].startswith(MARKUP)}) == 2
    assert sum(client["scored_words"] for client in clients) == summary["scored_words"]
    for name in ("meta", "personalized", *BASELINES):
        hits = sum(client["accuracy"][name] * client["scored_words"] for client in clients)
        assert hits / summary["scored_words"] == pytest.approx(summary["accuracy"][name])
        low, high = sorted(client["loss"][name] for client in clients)
        assert low < summary["loss"][name] < high


def test_metrics_have_a_line_a_round_and_scores_when_due(result):
    lines = [json.loads(line) for line in (result.folder / "metrics.jsonl").read_text().splitlines()]
    assert lines == result.history
    assert [(line["version"], line["round"]) for line in lines] == [(1, 1), (1, 2), (1, 3)]
    assert ["accuracy" in line for line in lines] == [False, True, True]


def test_privacy_json_always_states_all_three_guarantees(result):
    privacy = read_json(result, "privacy.json")
    assert (privacy.pop("version"), privacy.pop("noise")) == (2, "seeded")
    keys = {"epsilon", "delta", "budget", "basis", "neighbours", "accountant", "events", "own"}
    assert all(set(privacy[name]) == keys for name in ("task_global", "local", "global"))


def test_the_stored_scenario_loads_as_the_one_that_ran(result, settings):
    # A scenario that is read from a file also looks for plug-ins beside that file.
    ran = tiny(settings | {"simulation.plugin_folder": result.folder})
    assert fedmeta.load_scenario(result.folder / "scenario.toml").model_dump() == ran.model_dump()


def test_the_models_metadata_holds_only_its_architecture_and_provenance(result):
    with safe_open(result.folder / "model.safetensors", "pt") as stored:
        (metadata,) = map(json.loads, stored.metadata().values())
    assert set(metadata) == {"version", "task", "provenance"}
    assert set(metadata["task"]) == {"kind", "model", "vocabulary", "window", "unknown_id"}


def test_the_model_loads_from_its_folder_or_alone(result, tmp_path):
    alone = tmp_path / "copy.safetensors"
    alone.write_bytes((result.folder / "model.safetensors").read_bytes())
    tokens = torch.tensor([[1, 2, 3]])
    for path in (result.folder, alone):
        torch.testing.assert_close(fedmeta.load_model(path)(tokens), result.model(tokens))


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "summary.json", "absent"])
def test_a_file_that_is_no_model_is_refused(result, name):
    with pytest.raises(InputError, match="no run folder or model file" if name == "absent" else "is not a model"):
        fedmeta.load_model(result.folder / name)


def test_the_report_says_what_the_guarantee_leaves_out(result):
    report = (result.folder / "report.html").read_text()
    assert "NOT publishable" in report
    assert "Outside every guarantee" in report


def test_users_text_stays_text_in_the_report(result):
    report = (result.folder / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in report
    assert "<script" not in report
