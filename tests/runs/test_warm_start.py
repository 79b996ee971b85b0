import pytest

from fedmeta.errors import InputError
from fedmeta.runs.preparation import prepare
from fedmeta.runs.tasks import federation_of
from tests.support import chatter, own_file, run_tiny, tiny

WARM = {"model.warm_start": True}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.slow
def test_a_run_that_does_not_move_is_the_public_baseline_and_has_the_same_guarantees(tmp_path):
    lines = ["one two three four"] * 16 + ["one two three"] * 4
    data = own_file(tmp_path / "chat.jsonl", dict.fromkeys(chatter(), lines))
    still = data | {"server.learning_rate": 1e-30, "evaluation": {"clients": 2, "baselines": ["public_only"]}}
    warm, cold = run_tiny(tmp_path / "warm", still | WARM), run_tiny(tmp_path / "cold", still)
    assert warm.metrics["accuracy"]["meta"] == 1 > cold.metrics["accuracy"]["meta"]
    assert warm.metrics["loss"]["personalized"] == pytest.approx(warm.metrics["loss"]["public_only"])
    assert warm.guarantees == cold.guarantees


def test_the_start_depends_on_the_public_clients_alone(tmp_path, monkeypatch):
    texts, others = chatter(clients=30), chatter(clients=30, seed=1)
    public = federation_of(tiny(own_file(tmp_path / "chat.jsonl", texts))).public

    def start(name, rows):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))
        return prepare(tiny(own_file(tmp_path / "chat.jsonl", rows) | WARM | {"seed": None})).start()

    assert start("a", texts).equal(start("b", others | {client: texts[client] for client in public}))
    assert not start("c", texts).equal(start("d", texts | {client: others[client] for client in public}))


def test_a_damaged_cache_entry_is_trained_again(tmp_path):
    preparation = prepare(tiny(own_file(tmp_path / "chat.jsonl", chatter()) | WARM))
    first = preparation.start()
    (entry,) = (tmp_path / "cache").rglob("baselines/*.baseline")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert preparation.start().equal(first)


def test_without_public_text_it_is_refused_and_nothing_is_written(tmp_path):
    private = own_file(tmp_path / "chat.jsonl", chatter()) | {"data.public_fraction": None, "privacy.protect": []}
    with pytest.raises(InputError, match="warm_start needs public text"):
        run_tiny(tmp_path / "run", private | WARM)
    assert not (tmp_path / "run").exists()


def test_it_cannot_be_combined_with_saved_weights():
    with pytest.raises(InputError, match="give one"):
        tiny(WARM | {"model.weights": "start.safetensors"})
