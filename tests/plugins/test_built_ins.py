import pytest

from fedmeta.privacy.noise import add_gaussian
from tests.plugins.clients import BATCH, CLIP, DIVISOR, START, TASK, client, full_batches, participate
from tests.training.participation import streams
from tests.training.reference import assert_same_vector, loop_sum

RATE, STEPS, MULTIPLIER = 0.05, 4, 0.05
DEVIATION = full_batches(MULTIPLIER).deviation
VARIANCE = (DEVIATION / DIVISOR) ** 2


def faded(values, beta):
    return sum(beta**age * value for age, value in enumerate(reversed(values)))


def faded_mean(values, beta):
    return faded(values, beta) / faded([1] * len(values), beta)


def adam(gradients, betas=(0.9, 0.999), eps=1e-8):
    return faded_mean(gradients, betas[0]) / (faded_mean([each**2 for each in gradients], betas[1]).sqrt() + eps)


def adam_bc(gradients, betas=(0.9, 0.999), floor=VARIANCE / 10):
    second = faded_mean([each**2 for each in gradients], betas[1])
    return faded_mean(gradients, betas[0]) / (second - VARIANCE).clamp(min=floor).sqrt()


DIRECTIONS = {
    "sgd": lambda gradients, momentum=0: faded(gradients, momentum),
    "signsgd": lambda gradients: gradients[-1].sign(),
    "adam": adam,
    "adam-bc": adam_bc,
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in DIRECTIONS),
        ("sgd", {"momentum": 0.7}),
        ("adam", {"betas": [0.5, 0.8], "eps": 1e-3}),
        ("adam-bc", {"betas": [0.5, 0.8], "floor": 1e-5}),
    ],
)
@pytest.mark.slow
def test_a_built_in_optimizer_equals_a_plain_loop(name, options):
    weights, gradients = START.double(), []
    noise = streams(0)("task-global noise")
    for _ in range(STEPS):
        gradients.append(loop_sum(TASK, weights, BATCH, CLIP))
        add_gaussian(gradients[-1].numpy(), DEVIATION, noise, scale=1 / DIVISOR)
        weights = weights - RATE * DIRECTIONS[name](gradients, **options)
    trainer = client(optimizer=name, optimizer_options=options, learning_rate=RATE)
    assert_same_vector(participate(trainer, full_batches(MULTIPLIER), steps=STEPS).flat, weights - START, 2e-3)
