import pytest
import torch

from fedmeta.errors import InputError
from fedmeta.runs.preparation import prepare
from tests.support import chatter, own_file, run_tiny, tiny, weights_of


def trained(out, overrides=None):
    return weights_of(run_tiny(out, overrides).model)


def published(folder):
    return [(folder / name).read_bytes() for name in ("model.safetensors", "tokenizer.json", "privacy.json")]


def test_a_small_private_run_learns_a_phrase(tmp_path):
    lines = ["one two three four five"] * 24 + ["one two three four"] * 6  # A copy would not be scored.
    data = own_file(tmp_path / "rows.jsonl", {f"user-{i}": lines for i in range(40)})
    client = {"nominal_records": 30, "batch_size": 30, "steps": 4, "learning_rate": 5.0}
    settings = {"client": client, "server": {"rounds": None, "cohort": 1}, "model": {"embedding": 16, "hidden": 16}}
    result = run_tiny(tmp_path / "run", data | settings | {"evaluation": {"clients": 3, "baselines": ["unigram"]}})
    assert result.guarantees["task_global"].epsilon < 5
    assert result.metrics["accuracy"]["unigram"] == 0.25
    assert result.metrics["accuracy"]["meta"] == 1


def test_the_fast_path_and_opacus_train_nearly_the_same_model(tmp_path):
    # Without noise, which would hide a difference between the gradients.
    settings = {"privacy.task_global.noise_multiplier": 0.0, "client.windows": 2}
    fast, opacus = (trained(tmp_path / path, settings | {"simulation.gradients": path}) for path in ("fast", "opacus"))
    unmoved = trained(tmp_path / "unmoved", settings | {"client.learning_rate": 1e-12})
    assert (fast - opacus).norm() < 0.01 * (fast - unmoved).norm()


def test_secret_runs_differ(tmp_path):
    first, second = (run_tiny(tmp_path / name, {"seed": None}) for name in "ab")
    assert first.guarantees.noise == "secret"
    assert not torch.equal(weights_of(first.model), weights_of(second.model))
    assert [entry["cohort"] for entry in first.history] != [entry["cohort"] for entry in second.history]
    assert "seed" not in (first.folder / "scenario.toml").read_text()


def test_another_seed_gives_another_model(tmp_path):
    assert not torch.equal(trained(tmp_path / "a", {"seed": 1}), trained(tmp_path / "b", {"seed": 2}))


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"server.rounds": 1000}, "no client has budget left (client.max_participations = 1)"),
        ({"server.rounds": 2}, "all 2 planned rounds have run"),
        ({"server.rounds": 9, "privacy.protect": ["global"]}, "all 9 planned rounds have run, as global privacy"),
    ],
)
def test_a_run_ends_cleanly_and_says_why(tmp_path, overrides, reason):
    assert run_tiny(tmp_path, overrides).metrics["stopped"].startswith(reason)


def test_a_users_file_with_nothing_public_is_refused_with_the_three_choices(tmp_path):
    data = own_file(tmp_path / "rows.jsonl", chatter()) | {"data.public_fraction": None}
    with pytest.raises(InputError, match=r"data\.tokenizer .* data\.public .* data\.public_clients"):
        run_tiny(tmp_path / "run", data)
    assert not (tmp_path / "run").exists()


def test_held_out_clients_text_never_reaches_what_is_published(tmp_path):
    texts, path = chatter(), tmp_path / "rows.jsonl"
    settings = own_file(path, texts) | {"data.validation_fraction": 0.2, "server.rounds": None}
    settings |= {"evaluation": {"clients": 5, "every": 1}}
    federation = prepare(tiny(settings)).federation
    assert federation.test
    assert federation.validation

    def publish_after_rewriting(name, clients):
        own_file(path, texts | {client: ["zebra red red"] * 9 for client in clients})
        return published(run_tiny(tmp_path / name, settings).folder)

    original = publish_after_rewriting("original", [])
    assert publish_after_rewriting("held-out", federation.test + federation.validation) == original
    model, *rest = publish_after_rewriting("training", federation.training[:1])
    assert model != original[0]
    assert rest == original[1:]


@pytest.mark.parametrize("limit", [{"evaluation": {"holdout": "records", "records": 2}}, {"data.max_records": 4}])
def test_records_that_are_held_back_or_past_the_cap_never_reach_the_model(tmp_path, limit):
    texts, path = chatter(records=6), tmp_path / "rows.jsonl"
    settings = own_file(path, texts) | limit
    original = trained(tmp_path / "original", settings)
    roster = prepare(tiny(settings)).federation.training
    own_file(path, texts | {client: texts[client][:4] + ["red red"] * 2 for client in roster})
    assert torch.equal(trained(tmp_path / "rewritten", settings), original)
