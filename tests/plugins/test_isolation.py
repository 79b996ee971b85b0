"""What an optimizer sees, and what it can leave behind."""

import pytest
import torch

from fedmeta import FedmetaError
from fedmeta.privacy.mechanisms import LocalGaussian, Sampling
from fedmeta.training.gradients import reference
from tests.plugins.clients import BATCH, CLIP, DIVISOR, START, TASK, client, full_batches, participate, watching
from tests.training.reference import PATHS, assert_same_vector, loop_sum, random_batch, select

UNPROTECTED = Sampling(1.0, DIVISOR)


class Careless(torch.optim.Optimizer):
    """Momentum that it keeps on the parameter, in the gradient's own tensor. It rebinds `data` and drops `grad`."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def step(self):
        for each in self.param_groups[0]["params"]:
            each.velocity = 0.5 * each.velocity + each.grad if hasattr(each, "velocity") else each.grad
            each.data = each.data - self.defaults["lr"] * each.velocity
            each.requires_grad_(False)
        self.zero_grad()


class Failing(torch.optim.SGD):
    def step(self):
        super().step()
        raise ValueError("no good")


@pytest.mark.parametrize("path", PATHS)
def test_a_careless_optimizer_equals_momentum(path):
    careless, careful = client(path, optimizer=Careless), client(optimizer_options={"momentum": 0.5})
    assert_same_vector(*(participate(each, full_batches(0.1), steps=3).flat for each in (careless, careful)))


@pytest.mark.parametrize("optimizer", ["adam", "adam-bc", Careless])
@pytest.mark.parametrize("batches", [full_batches(0.1), UNPROTECTED])
def test_nothing_passes_from_one_client_to_the_next(optimizer, batches):
    used, fresh = client(optimizer=optimizer), client(optimizer=optimizer)
    participate(used, batches, steps=2, batch=random_batch(TASK, 3, seed=1), round_=1)
    assert torch.equal(participate(used, batches, steps=2).flat, participate(fresh, batches, steps=2).flat)


def test_an_optimizer_sees_the_clipped_and_noised_gradient_and_is_told_its_true_deviation():
    seen, told = [], []

    def factory(params, lr, noise_deviation):
        assert all(each.grad is None for each in params)
        told.append(noise_deviation)
        return watching(seen)(params, lr=0)

    trainer = client(optimizer=factory)
    participate(trainer, full_batches(0.02), steps=8)
    noise = torch.stack(seen) - loop_sum(TASK, START, BATCH, CLIP) / DIVISOR
    participate(trainer, UNPROTECTED)
    assert told == [pytest.approx(0.02 * CLIP * (1 + 2**-10) / DIVISOR), 0]
    assert len(noise) == 8
    assert noise.std() == pytest.approx(told[0], rel=0.025)


@pytest.mark.parametrize("path", PATHS)
def test_an_optimizers_hooks_never_see_a_raw_gradient(path):
    raw = []

    def factory(params, lr):
        for each in params:
            each.register_hook(raw.append)
        return torch.optim.SGD(params, lr)

    trainer = client(path, optimizer=factory)
    for batches in (full_batches(1.0), UNPROTECTED):
        participate(trainer, batches)
    assert raw == []


def test_plug_ins_run_on_the_fast_path(monkeypatch):
    monkeypatch.delattr(reference, "OpacusSum")
    assert participate(client(optimizer=Careless, clipping=lambda norms, clip: 1), full_batches(0.0)).flat.any()


def test_an_optimizers_own_draws_repeat_with_the_seed_and_differ_by_round():
    class Jitter(torch.optim.SGD):
        def step(self):
            for each in self.param_groups[0]["params"]:
                each.data += torch.randn_like(each)

    first, again, later = (participate(client(optimizer=Jitter), UNPROTECTED, round_=n).flat for n in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, later)


def test_a_failing_optimizer_is_named():
    with pytest.raises(FedmetaError, match=r"optimizer '.*:Failing' failed with ValueError: no good"):
        participate(client(optimizer=Failing), full_batches(1.0))


def test_under_local_privacy_a_failing_optimizer_gives_the_reply_of_a_client_with_no_records():
    failures, local = [], LocalGaussian(0.2, 1.0)
    failed = participate(client(optimizer=Failing, on_failure=failures.append), UNPROTECTED, local=local)
    assert torch.equal(failed.flat, participate(client(), UNPROTECTED, batch=select(BATCH, []), local=local).flat)
    assert failed.flat.std() == pytest.approx(2 * 0.2, rel=0.05)
    assert ["Failing" in str(each) for each in failures] == [True]
