import math

import pytest
import torch

import fedmeta
from clients.example_plugins.fedmeta_example_plugins import automatic_clipping
from fedmeta import FedmetaError, InputError
from tests.convex.problems import convex
from tests.plugins.clients import BATCH, DIVISOR, START, TASK, client, full_batches, participate
from tests.support import run_tiny
from tests.training.reference import PATHS, assert_same_vector, loop_gradients, select

GRADIENTS = loop_gradients(TASK, START, BATCH)
NORMS = GRADIENTS.norm(dim=1, keepdim=True)
# Between two records' norms, so that a rule which fails above it fails on some of them.
MIDDLE = float(NORMS.flatten().sort().values[1:3].mean())
EMBEDDING = TASK.vocabulary * TASK.model.embedding


def summed(trainer, clip, batch=BATCH):
    return -participate(trainer, full_batches(0.0, clip), batch=batch).flat.double() * DIVISOR


def with_rule(rule, path="fast", on_failure=None, **options):
    return client(path, clipping=rule, clipping_options=options, learning_rate=1.0, on_failure=on_failure)


class Remembering:
    last = 1.0

    def __call__(self, norms, clip, history):
        history.append(norms["lstm"])
        factor, self.last = self.last / sum(history), norms["output"]
        return factor


def remembering_in_a_closure():
    seen = []
    return lambda norms, clip: seen.append(math.hypot(*norms.values())) or clip / max(seen)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("clip", [0.3, 50.0])
def test_automatic_clipping_equals_a_loop(path, clip):
    expected = (clip * GRADIENTS / (NORMS + 0.2)).sum(0)
    assert_same_vector(summed(with_rule(automatic_clipping, path, stability=0.2), clip), expected)


@pytest.mark.parametrize("path", PATHS)
def test_factors_by_layer_are_applied_and_then_clipped_together(path):
    scaled = torch.cat([30 * GRADIENTS[:, :EMBEDDING], GRADIENTS[:, EMBEDDING:]], dim=1)
    rule = with_rule(lambda norms, clip: {"output": 1, "lstm": 1, "embedding": 30}, path)
    assert_same_vector(summed(rule, 0.3), (0.3 * scaled / scaled.norm(dim=1, keepdim=True)).sum(0))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "rule",
    [
        lambda norms, clip: 1e300,
        lambda norms, clip: {layer: clip / norm for layer, norm in norms.items()},
        lambda norms, clip: norms.update(dict.fromkeys(norms, 0.0)) or 100,
    ],
)
def test_a_greedy_rule_gets_the_bound_and_no_more(path, rule):
    trainer = with_rule(rule, path)
    for record in range(BATCH.size):
        assert 0.99 * 5 < summed(trainer, 5.0, select(BATCH, [record])).norm() <= 5 * (1 + 1e-6)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("fail", [lambda: math.nan, lambda: math.inf, lambda: -1, lambda: None, dict, lambda: 1 / 0])
def test_a_record_that_the_rule_fails_on_adds_nothing_and_moves_no_other(path, fail):
    failures = []
    trainer = with_rule(
        lambda norms, clip: fail() if math.hypot(*norms.values()) > MIDDLE else 1, path, failures.append
    )
    assert_same_vector(summed(trainer, 50.0), (GRADIENTS * (NORMS < MIDDLE)).sum(0))
    assert len(failures) == 3


@pytest.mark.parametrize("path", PATHS)
def test_what_a_rule_keeps_in_itself_or_its_options_moves_no_other_record(path):
    alone = [summed(with_rule(Remembering(), path, history=[]), 50.0, select(BATCH, [n])) for n in range(3)]
    assert_same_vector(summed(with_rule(Remembering(), path, history=[]), 50.0, select(BATCH, [0, 1, 2])), sum(alone))


def test_a_client_refuses_a_rule_whose_memory_no_copy_resets():
    with pytest.raises(FedmetaError, match="gives the same record different factors"):
        with_rule(remembering_in_a_closure())


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (lambda norms, clip: 1 / 0, "ZeroDivisionError"),
        (lambda norms, clip: math.nan, "not finite"),
        (lambda norms, clip: norms["attention"], "KeyError"),
        (remembering_in_a_closure(), "different factors"),
        ("math:pi", "not callable"),
    ],
)
def test_a_broken_rule_is_refused_by_name_before_anything_is_written(tmp_path, rule, reason):
    with pytest.raises(InputError, match=rf"clipping rule '.*(<lambda>|math:pi)'.*{reason}"):
        run_tiny(tmp_path / "run", {"client.clipping": rule})
    assert not (tmp_path / "run").exists()


def test_a_rule_may_name_the_layers_of_either_kind_of_model(tmp_path):
    run_tiny(tmp_path / "text", {"client.clipping": lambda norms, clip: {"embedding": 1, "lstm": 2, "output": 3}})
    fedmeta.run(convex("logistic", {"client.clipping": lambda norms, clip: {"": 2}}), out=tmp_path / "convex")
