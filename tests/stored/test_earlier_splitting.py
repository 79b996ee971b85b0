"""The first release dropped emoji, so it built another vocabulary from the same text."""

from contextlib import contextmanager

import pytest

import fedmeta
from fedmeta.data.text import splitting
from fedmeta.errors import InputError
from tests.support import chatter, own_file, tiny, weights_of

TEXTS = {client: [f"{line} 👍" for line in lines] for client, lines in chatter(clients=30).items()}


@contextmanager
def splitting_as_first_released(cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splitting, "_reader", lambda: splitting.blank_tokenizers()[0])
        patch.setenv("XDG_CACHE_HOME", str(cache))
        yield


class Interrupting(fedmeta.Observer):
    def __init__(self, at):
        self.at = at

    def finished_round(self, report):
        self.working(f"round {report.round}")

    def working(self, what):
        if what.startswith(self.at):
            raise KeyboardInterrupt


def test_a_run_goes_on_with_the_vocabulary_that_it_began_with(tmp_path):
    scenario, out = tiny(own_file(tmp_path / "chat.jsonl", TEXTS)), tmp_path / "run"
    with splitting_as_first_released(tmp_path / "cache"):
        whole = fedmeta.run(scenario, out=tmp_path / "whole")
        with pytest.raises(KeyboardInterrupt):
            fedmeta.run(scenario, out=out, observer=Interrupting("round 2"))
    assert fedmeta.plan(scenario).parameters > whole.metrics["parameters"]
    assert weights_of(fedmeta.run(out=out, resume=True).model).equal(weights_of(whole.model))

    own_file(tmp_path / "chat.jsonl", TEXTS | {"user-0": ["something else"] * 6})
    with pytest.raises(InputError, match="the data has changed"):
        fedmeta.run(out=out, resume=True)


@pytest.mark.slow
def test_so_does_a_sweep_with_the_trials_that_have_not_begun(tmp_path):
    grid = {"sweep.grid": {"data.window": [4, 5]}, "data.validation_fraction": 0.2, "evaluation.clients": 2}
    scenario, out = tiny(own_file(tmp_path / "chat.jsonl", TEXTS) | grid), tmp_path / "sweep"
    with splitting_as_first_released(tmp_path / "cache"), pytest.raises(KeyboardInterrupt):
        fedmeta.sweep(scenario, out=out, observer=Interrupting("trial 1/"))
    assert not (out / "trials/0002").exists()
    fedmeta.sweep(out=out, resume=True)
    assert "👍" not in (out / "trials/0002/tokenizer.json").read_text(encoding="utf-8")
