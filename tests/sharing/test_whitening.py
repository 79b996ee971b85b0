from collections import Counter
from contextlib import nullcontext
from itertools import pairwise

import numpy as np
import pytest
import torch

import fedmeta
from fedmeta.errors import InputError
from fedmeta.kernels.compiled import Halved
from fedmeta.kernels.devices import CPU, kernels_for
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import SampledGaussian
from fedmeta.runs.preparation import prepare
from fedmeta.runs.whitening import whitening_fit
from fedmeta.tasks.task import seeded_model
from fedmeta.training.flat import FlatModel, unflatten
from fedmeta.training.gradients.direct import DirectSum
from fedmeta.training.gradients.padding import with_blanks
from fedmeta.training.participation import ClientInputs
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer
from fedmeta.training.whitening import Whitening, whitening_size
from tests.sharing.scenarios import SHARED, shared
from tests.support import run_tiny, weights_of
from tests.training.participation import streams
from tests.training.reference import (
    as_records,
    assert_same_vector,
    language_task,
    loop_gradients,
    random_batch,
    random_weights,
    select,
)
from tests.training.second_memory import SecondMemory

TASK = language_task(layers=2, embedding=6)
START, BATCH = random_weights(TASK), random_batch(TASK, 7, slots=2)
LAYOUT = FlatModel(seeded_model(TASK, 0)).layout
NO_WORDS = np.zeros(TASK.vocabulary, int)
WARM = SHARED | {"model.warm_start": True}


def arbitrary(scale=1.0):
    return Whitening(scale * torch.randn(whitening_size(LAYOUT), generator=torch.Generator().manual_seed(1)), LAYOUT)


def whitened_sum(whitening, batch, clip, kernels=CPU):
    model = FlatModel(seeded_model(TASK, 0))
    model.reset(START)
    summer = DirectSum(model, TASK, kernels)
    summer.whiten(whitening)
    summer.accumulate(batch, clip)
    return model.gradient.double()


def loop_in(whitening):
    """Each record's gradient by the chain rule, for layers that compute `weight @ (matrix @ input + offset) + bias`."""
    gradients = loop_gradients(TASK, START, BATCH)
    parts = unflatten(gradients, LAYOUT)
    parts["embedding.weight"].mul_(whitening.flat[: TASK.vocabulary, None])
    for name, each in whitening.maps(CPU).items():
        matrix, offset = (torch.from_numpy(values).double() for values in each)
        parts[name].copy_(parts[name] @ matrix.T + parts[name.replace("weight", "bias")][..., None] * offset)
    return gradients


@pytest.mark.parametrize("clip", [0.1, 1e6])
def test_records_are_clipped_in_the_whitened_coordinates(clip):
    gradients = loop_in(arbitrary())
    expected = (gradients * (clip / gradients.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0)
    assert_same_vector(whitened_sum(arbitrary(), BATCH, clip), expected, 1e-3)


def test_a_step_changes_the_loss_alike_in_both_coordinates():
    step = random_weights(TASK, seed=2)
    expected = loop_in(arbitrary()) @ step.double()
    arbitrary().to_weights(step)
    assert_same_vector(loop_gradients(TASK, START, BATCH) @ step.double(), expected)


@pytest.mark.parametrize("scale", [0, 1e-30, 1e6, 1e18, 1e37, torch.inf, torch.nan])
@pytest.mark.parametrize("kernels", [CPU, Halved()])
def test_the_clip_holds_for_any_maps_that_a_server_sends(scale, kernels):
    for record in range(BATCH.size):
        assert whitened_sum(arbitrary(scale), select(BATCH, [record]), 0.1, kernels).norm() <= 0.1


@pytest.mark.parametrize("scale", [0, 1e-30, -1e6, 1e18, 3e38, torch.inf, torch.nan])
@pytest.mark.parametrize("kernels", [CPU, Halved()])
@pytest.mark.filterwarnings("error")  # A warning would tell that a record has the word.
def test_the_clip_holds_for_any_scale_of_one_word(scale, kernels):
    for record in range(BATCH.size):
        whitening = arbitrary()
        whitening.word_scales[BATCH.windows[record, 0, 0].clamp(min=0)] = scale
        padded = with_blanks(select(BATCH, [record]), 1)
        whitening.word_scales[0] = scale
        assert whitened_sum(whitening, padded, 0.1, kernels).norm() <= 0.1


def test_a_words_scale_follows_from_how_often_the_public_text_reads_it():
    run = prepare(shared(WARM))
    task, windows = run.plan.task, run.federation.public_text.windows.tolist()
    counts = Counter(word for window in windows for word, following in pairwise(window) if following >= 0)
    shares = [counts[word] / counts.total() for word in range(task.vocabulary)]
    scales = whitening_fit(run.scenario, task, run.federation)(FlatModel(seeded_model(task, 0))).word_scales
    assert scales[:, 0].tolist() == pytest.approx([0.5 * ((each + 5e-3) / (each + 2e-5)) ** 0.25 for each in shares])


def test_a_word_that_a_huge_public_text_lacks_has_a_bounded_scale():
    inputs = {name: torch.ones(5, shape[-1]).numpy() for name, shape in LAYOUT.items()}
    counts = np.array([10**9] + [0] * (TASK.vocabulary - 1))
    assert Whitening.fitted(inputs, counts, LAYOUT).word_scales[:2, 0].tolist() == pytest.approx([0.5, 2], rel=0.01)


def test_fitted_inputs_have_no_mean_and_a_far_more_even_spread():
    model = FlatModel(seeded_model(TASK, 0))
    model.reset(START)
    inputs = DirectSum(model, TASK, CPU).inputs_on(random_batch(TASK, 300))
    matrix, offset = Whitening.fitted(inputs, NO_WORDS, LAYOUT).maps(CPU)["output.weight"]
    before, after = map(torch.from_numpy, (inputs["output.weight"], inputs["output.weight"] @ matrix.T + offset))
    assert after.mean(0).norm() < 1e-5 < before.mean(0).norm()
    assert float(after.var(0).sum()) == pytest.approx(float(before.var(0).sum()), rel=1e-3)
    assert torch.linalg.cond(after.T.cov()) < torch.linalg.cond(before.T.cov()) / 5


def test_inputs_that_never_vary_are_only_centred():
    inputs = {name: torch.ones(5, shape[-1]).numpy() for name, shape in LAYOUT.items()}
    matrix, offset = map(torch.from_numpy, Whitening.fitted(inputs, NO_WORDS, LAYOUT).maps(CPU)["output.weight"])
    assert torch.equal(matrix, torch.eye(12))
    assert torch.equal(offset, -torch.ones(12))


@pytest.mark.slow
def test_a_stack_on_a_gpu_whitens_as_the_cpu_does():
    settings, calibration = TrainingSettings(windows=2), Calibration(1, SampledGaussian(1, 4, 0.5, 0), None)
    clients = [ClientInputs(as_records(select(BATCH, part)), calibration, streams()) for part in ([0, 1], [2, 3, 4])]
    expected = Trainer(TASK, settings).update_all(START, clients, arbitrary())
    with nullcontext() if torch.cuda.is_available() else SecondMemory():
        stacked = Trainer(TASK, settings, kernels=kernels_for("cuda")).update_all(START, clients, arbitrary())
    for wanted, change in zip(expected, stacked, strict=True):
        assert_same_vector(change.flat, wanted.flat, 2e-3)


@pytest.mark.slow
def test_it_changes_the_model_and_no_guarantee_and_repeats_with_masks_workers_and_a_resume(tmp_path):
    whitened, plain = run_tiny(tmp_path / "on", WARM), run_tiny(tmp_path / "off", WARM | {"server.whitening": False})
    assert whitened.guarantees == plain.guarantees
    assert not torch.equal(weights_of(whitened.model), weights_of(plain.model))

    class Stop(fedmeta.Observer):
        def finished_round(self, report):
            if report.round == 2:
                raise KeyboardInterrupt

    masked = WARM | {"privacy.secure_aggregation.masks": "real", "simulation.workers": 2}
    with pytest.raises(KeyboardInterrupt):
        run_tiny(tmp_path / "again", masked, observer=Stop())
    assert torch.equal(weights_of(run_tiny(tmp_path / "again", masked, resume=True).model), weights_of(whitened.model))


@pytest.mark.parametrize(
    ("changes", "is_on"),
    [
        ({}, True),
        ({"model.warm_start": False}, False),
        ({"privacy.secure_aggregation": False}, False),
        ({"simulation.gradients": "loop"}, False),
    ],
    ids=str,
)
def test_it_is_the_default_of_a_warm_lstm_with_shared_noise(changes, is_on):
    assert prepare(shared(WARM | changes)).scenario.server.whitening is is_on


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model.name": "transformer"}, "the built-in LSTM"),
        ({"privacy.secure_aggregation": False, "client.steps": 2}, "one step of plain sgd"),
    ],
)
def test_it_is_refused_where_it_cannot_work(changes, cause):
    with pytest.raises(InputError, match=rf"server\.whitening needs {cause}"):
        prepare(shared({"server.whitening": True} | changes))
