"""Each record's gradient, against transformers' and peft's own models run on one window at a time."""

import numpy as np
import peft
import pytest
import torch
import transformers
from torch.nn import functional

from fedmeta.data.records import Records
from fedmeta.errors import InputError
from fedmeta.models.pretrained import loading, products
from fedmeta.models.pretrained.changes import is_transposed
from fedmeta.models.pretrained.products import has_fast_bfloat16
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.mechanisms import SampledGaussian
from fedmeta.privacy.randomness import key_source
from fedmeta.tasks.task import Batch, seeded_model
from fedmeta.training.flat import FlatModel, unflatten
from fedmeta.training.gradients.choice import choose_clipped_sum, choose_path
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer
from tests.pretrained.bases import KINDS, task_on, write_base

WINDOW = 12
TUNES = ("lora", "bias", "head", "embedding", "all")
needs_bfloat16 = pytest.mark.skipif(not has_fast_bfloat16(torch.device("cpu")), reason="the processor has no bfloat16")


def batch_of(lengths, seed=0):
    """`lengths` has the targets of each slot of each record. Few distinct tokens, so that they repeat."""
    lengths = torch.tensor(lengths)
    windows = torch.randint(1, 9, (*lengths.shape, WINDOW + 1), generator=torch.Generator().manual_seed(seed))
    return Batch(windows.where(torch.arange(WINDOW + 1) <= lengths[..., None], -1).int(), lengths > 0)


BATCH = batch_of([[12, 3], [1, 0], [0, 0], [7, 12], [5, 0]])


def model_of(task, deviation=0.3):
    model = FlatModel(seeded_model(task, seed=0))
    model.weights.normal_(0, deviation, generator=torch.Generator().manual_seed(1))
    return model


def clipped_sum(model, task, batch, clip, path="fast"):
    model.zero_gradient()
    choose_clipped_sum(model, task, path).accumulate(batch, clip)
    return model.gradient.clone()


def gradient_of_a_record(reference, parameters, windows):
    texts = [window[window >= 0].long() for window in windows]
    losses = [
        functional.cross_entropy(reference(text[None, :-1]).logits[0], text[1:], reduction="none") for text in texts
    ]
    return torch.autograd.grad(torch.cat(losses).mean(), parameters)


def reference_for(base, model, tune):
    """The library's model at the same weights, and each trained parameter with how ours maps onto it."""
    reference = transformers.AutoModelForCausalLM.from_pretrained(base, attn_implementation="eager").eval()
    ours = unflatten(model.weights, model.layout)
    if tune == "lora":
        layers = list(model.module.changes)
        transposed = is_transposed(reference.get_submodule(layers[0]))
        config = peft.LoraConfig(r=8, lora_alpha=8, target_modules=layers, fan_in_fan_out=transposed)
        peft.inject_adapter_in_model(config, reference).eval()
        for name in layers:
            reference.get_submodule(name).lora_A.default.weight.data = model.module.changes[name].lora_A
            reference.get_submodule(name).lora_B.default.weight.data = ours[f"{name}.lora_B"].clone()
        return reference, [(reference.get_submodule(name).lora_B.default.weight, lambda each: each) for name in layers]
    if tune == "head":
        reference.get_output_embeddings().weight = torch.nn.Parameter(reference.get_output_embeddings().weight.clone())
    mapped = []
    for name, values in ours.items():
        layer, _, part = name.rpartition(".added_")
        parameter, scale = reference.get_parameter(f"{layer}.{part}"), 1 / 128 if values.ndim == 2 else 1 / 4
        flips = values.ndim == 2 and is_transposed(reference.get_submodule(layer))

        def convert(each, scale=scale, flips=flips):
            return scale * (each.T if flips else each)

        parameter.data += convert(values)
        mapped.append((parameter, convert))
    return reference, mapped


CASES = [(kind, tune) for kind in ("gpt2", "llama") for tune in TUNES if (kind, tune) != ("llama", "bias")]
CASES += [(kind, tune) for kind in KINDS if kind not in ("gpt2", "llama") for tune in ("lora", "all")]


@pytest.mark.parametrize(("kind", "tune"), [*CASES, ("qwen2", "bias")])
def test_the_clipped_sum_is_that_of_a_loop_over_the_librarys_own_model(base_of, kind, tune):
    task = task_on(base_of(kind), tune=tune)
    model = model_of(task)
    reference, mapped = reference_for(base_of(kind), model, tune)
    parameters, gradients = [parameter for parameter, _ in mapped], []
    for windows, present in zip(*BATCH, strict=True):
        if present.any():
            parts = gradient_of_a_record(reference, parameters, windows[present])
            gradients.append(
                torch.cat([convert(each).flatten() for each, (_, convert) in zip(parts, mapped, strict=True)])
            )
    gradients = torch.stack(gradients)
    clip = float(gradients.norm(dim=1).median())
    expected = (gradients * (clip / gradients.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0)

    assert choose_path(model.module, task).path == "fast"
    for path in ("fast", "loop"):
        assert (clipped_sum(model, task, BATCH, clip, path) - expected).norm() < 1e-4 * expected.norm()
    if tune == "all":
        assert len(model.weights) == reference.num_parameters()


@pytest.mark.parametrize("precision", ["float32", pytest.param("auto", marks=needs_bfloat16)])
@pytest.mark.parametrize(("kind", "tune"), [("gpt2", "lora"), ("gpt2", "all"), ("llama", "lora"), ("llama", "all")])
@pytest.mark.parametrize("deviation", [0.3, 30.0, 1e15])
def test_one_more_record_moves_the_sum_by_at_most_the_clip_whatever_the_weights(
    base_of, kind, tune, precision, deviation
):
    task = task_on(base_of(kind), tune=tune, precision=precision)
    model, lengths = model_of(task, deviation), np.random.default_rng(0).integers(0, WINDOW + 1, (60, 1))
    lengths[0] = 5
    batch = batch_of(lengths)
    sums = choose_clipped_sum(model, task)
    totals = []
    for part in (batch, Batch(*(each[1:] for each in batch)), Batch(*(each[:1] for each in batch))):
        model.zero_gradient()
        sums.accumulate(part, 1e-3)
        totals.append(model.gradient.double().clone())
    whole, without, alone = totals
    assert alone.norm() <= 1e-3
    assert (whole - without - alone).norm() < 1e-4 * 1e-3
    assert deviation > 1 or alone.norm() > 0.999e-3


@needs_bfloat16
def test_bfloat16_is_used_and_gives_nearly_the_gradient_of_float32(base):
    exact, quick = (
        clipped_sum(model_of(task), task, BATCH, 0.1) for task in (task_on(base), task_on(base, precision="auto"))
    )
    assert 1e-4 < (quick - exact).norm() / exact.norm() < 0.05


@needs_bfloat16
def test_the_trial_of_tiles_sees_a_product_that_adds_some_rows_in_another_order(monkeypatch):
    def in_order(tile, weight, columns):
        total = torch.zeros(len(tile), len(weight))
        for column in columns:
            total += tile[:, column, None].float() * weight[:, column].float()
        return total.bfloat16()

    def by_size(tile, weight):
        return in_order(tile, weight, reversed(range(64)) if len(tile) == 48 else range(64))

    def by_place(tile, weight):
        return torch.cat([in_order(tile[:-1], weight, range(64)), in_order(tile[-1:], weight, reversed(range(64)))])

    monkeypatch.setattr(products, "_packed", lambda weight: weight)
    monkeypatch.setattr(products, "_tile_times", by_size)
    assert products._even_tiles.__wrapped__(32, 64) == (16, 32, 64, 80, 96, 112, 128)
    monkeypatch.setattr(products, "_tile_times", by_place)
    assert products._even_tiles.__wrapped__(32, 64) == ()


def test_a_library_that_lets_texts_see_each_other_is_caught_and_trains_record_by_record(tmp_path, monkeypatch):
    def across_texts(_layer, queries, keys, values, _mask, **_):
        return functional.scaled_dot_product_attention(queries, keys, values, is_causal=True).transpose(1, 2), None

    monkeypatch.setattr(loading, "attend_within_texts", across_texts)
    task = task_on(write_base(tmp_path))
    choice = choose_path(seeded_model(task, 0), task)
    assert choice == ("loop", "in a trial, a record's gradient depended on the rest of its batch")
    loading.frozen_base.cache_clear()


def test_a_base_that_is_stored_in_bfloat16_gives_the_librarys_logits(tmp_path):
    base, tokens = write_base(tmp_path, "llama", dtype=torch.bfloat16), torch.tensor([[0, 5, 9, 200], [0, 7, 7, 1]])
    expected = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)(tokens).logits
    assert torch.allclose(seeded_model(task_on(base), 0)(tokens), expected, atol=1e-4)


def test_a_site_computes_every_position_of_its_capacity_whatever_it_holds(base):
    trainer, seen = Trainer(task_on(base), TrainingSettings(windows=2)), []
    compute = trainer.model.module.losses_of_texts
    trainer.model.module.losses_of_texts = lambda *given: seen[-1].append(given[1]) or compute(*given)
    calibration = Calibration(1, SampledGaussian(1.0, 2.0, 0.1, 1.0), capacity=6)
    for counts in ([], [1], [2, 1, 3]):
        seen.append([])
        records = Records.from_counts(batch_of([[3] * 6]).windows[0].numpy()[: sum(counts)], counts)
        trainer.update(trainer.model.weights.clone(), records, calibration, lambda why: key_source(0).stream(why))
    assert seen == [[[WINDOW, WINDOW]] * 6] * 3


def test_models_of_one_process_share_one_base(base, monkeypatch):
    loading.frozen_base.cache_clear()
    reads, read = [], loading.read_base
    monkeypatch.setattr(loading, "read_base", lambda *given: reads.append(given) or read(*given))
    for tune in TUNES:
        seeded_model(task_on(base, tune=tune), 3)(torch.tensor([[0, 1]]))
    assert len(reads) == 1


def test_biases_are_not_tuned_in_a_model_that_has_none(base_of):
    with pytest.raises(InputError, match="has no biases"):
        task_on(base_of("llama"), tune="bias").build_model()
