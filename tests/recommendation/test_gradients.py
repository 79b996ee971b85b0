"""The compiled clipped sum, against autograd in float64 on one record at a time, and against Opacus."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from fedmeta.data.features import Features, IdSpace
from fedmeta.models.settings import Architecture
from fedmeta.tasks.recommendation.task import RecommendationTask
from fedmeta.tasks.task import Batch, seeded_model
from fedmeta.training.flat import FlatModel, unflatten
from fedmeta.training.gradients import tables
from fedmeta.training.gradients.choice import choose_clipped_sum

KEPT = {"tables.0.weight": torch.tensor([1, 3]), "tables.1.weight": torch.tensor([], dtype=torch.long)}


def made_up(layers=1, numbers=2, slots=1, hidden=7, records=30, deviation=1.0):
    ids = {"a": IdSpace(below=4), "b": IdSpace(below=6)}
    features = Features(ids=ids, numbers={f"n{place}": (0, 1) for place in range(numbers)}, ratings=(0, 1))
    sizes = Architecture(name="tables", embedding=3, hidden=hidden, layers=layers)
    task, random = RecommendationTask(model=sizes, features=features), torch.Generator().manual_seed(0)
    model = FlatModel(seeded_model(task, 0))
    model.reset(deviation * torch.randn(len(model.weights), generator=random))
    windows = task.made_up_windows(records * slots, random).view(records, slots, -1)
    windows[..., 0] = torch.rand(records, slots, generator=random)
    return task, model, Batch(windows, torch.rand(records, slots, generator=random) < 0.8)


def summed(task, model, batch, clip, kept=None, path="fast"):
    model.zero_gradient()
    choose_clipped_sum(model, task, path).accumulate(batch, clip, kept)
    return model.gradient.double()


def by_hand(task, model, batch, kept):
    plain = seeded_model(task, 0).double()
    torch.nn.utils.vector_to_parameters(model.weights.double(), plain.parameters())
    for windows, present in zip(*batch, strict=True):
        if present.any():
            rows = windows[present].double()
            loss = functional.binary_cross_entropy_with_logits(plain(rows[:, 1:3].long(), rows[:, 3:]), rows[:, 0])
            gradient = torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(plain.parameters()))])
            for name, places in (kept or {}).items():
                table = unflatten(gradient, model.layout)[name]
                table[~torch.isin(torch.arange(len(table)), places)] = 0
            yield gradient


@pytest.mark.parametrize("kept", [None, KEPT], ids=["all rows", "some rows"])
@pytest.mark.parametrize(
    ("layers", "numbers", "slots", "hidden"), [(1, 2, 1, 7), (3, 1, 1, 20), (3, 0, 4, 20), (2, 1, 2, 2)]
)
def test_the_clipped_sum_is_that_of_a_plain_loop(layers, numbers, slots, hidden, kept):
    task, model, batch = made_up(layers, numbers, slots, hidden, records=140)
    gradients = torch.stack(list(by_hand(task, model, batch, kept)))
    clip = float(gradients.norm(dim=1).median())
    expected = (gradients * (clip / gradients.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0)
    assert type(choose_clipped_sum(model, task)) is tables.TableSum
    for path in ("fast", "opacus", "loop"):
        assert (summed(task, model, batch, clip, kept, path) - expected).norm() < 1e-4 * expected.norm()


def wide(model, batch, clip=1e-3):
    tables.TableSum(model).add_to(total := np.zeros(len(model.weights)), batch, clip, {})
    return total


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("deviation", [1.0, 1e4, 1e9])
def test_one_more_record_moves_a_large_sum_by_its_own_clipped_term(deviation, slots, monkeypatch):
    _, model, batch = made_up(layers=2, slots=slots, records=5000, deviation=deviation)
    spans = slice(None), slice(1, None), slice(1)
    whole, without, alone = (wide(model, Batch(*(each[span] for each in batch))) for span in spans)
    assert np.linalg.norm(whole) > 1e-3 >= np.linalg.norm(alone) > 0
    assert np.linalg.norm(whole - without - alone) < 1e-12
    monkeypatch.setattr(tables, "_RECORDS_PER_SUM", 700)
    assert np.linalg.norm(wide(model, batch) - whole) < 1e-12


@pytest.mark.parametrize("slots", [1, 2])
def test_a_record_has_the_same_bits_at_any_place_among_blank_ones(slots):
    _, model, batch = made_up(layers=3, slots=slots, records=260, deviation=100.0)
    # A label that no chance equals, so that the record has a gradient.
    record, sums = batch.windows[0].clone().index_fill_(1, torch.tensor(0), 0.5), set()
    for place in range(batch.size):
        windows, present = batch.windows.clone(), torch.zeros_like(batch.present)
        windows[place], present[place] = record, True
        sums.add((wide(model, Batch(windows, present)) + 0.0).tobytes())
    assert len(sums) == 1
    assert np.frombuffer(sums.pop()).any()


@pytest.mark.parametrize("kept", [0, 1, 2, 3, 7, 8, 100])
def test_a_row_is_found_among_any_number_of_kept_ones(kept):
    ascending = np.sort(np.random.default_rng(0).choice(200, kept, replace=False))
    expected = [5 + ascending.tolist().index(row) if row in ascending else -1 for row in range(200)]
    assert tables._places_among(ascending, np.arange(200), 5).tolist() == expected


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_record_that_reads_a_broken_row_adds_nothing(value, slots):
    _, model, batch = made_up(slots=slots, records=300)
    is_sound = (batch.windows[..., 1] != 2).all(1)
    expected = wide(model, Batch(*(each[is_sound] for each in batch)))
    unflatten(model.weights, model.layout)["tables.0.weight"][2, 1] = value
    assert not is_sound.all()
    assert np.linalg.norm(wide(model, batch) - expected) < 1e-15 < np.linalg.norm(expected)


@pytest.mark.parametrize("row", [-1, 5])
def test_an_id_outside_its_table_reads_no_other_memory(row):
    _, model, batch = made_up()
    batch.windows[0, 0, 1] = row
    with pytest.raises(IndexError):
        wide(model, batch)


def test_windows_that_lack_a_number_read_no_other_record():
    _, model, batch = made_up()
    with pytest.raises(ValueError, match="do not fit"):
        wide(model, Batch(batch.windows[..., :-1], batch.present))
