"""Each record's gradient, against plain torch and transformers on one text at a time."""

import pytest
import torch
import transformers
from torch.nn import functional

from fedmeta.data.text.examples import ExampleEncoder, with_codes
from fedmeta.runs.preparation import prepare
from fedmeta.tasks.task import Batch, seeded_model
from fedmeta.training.flat import FlatModel, unflatten
from fedmeta.training.gradients.choice import choose_clipped_sum, choose_path
from tests.classification.notes import KINDS, encoder_tokenizer, encoding, notes, scenario_on
from tests.pretrained.test_gradients import TUNES, needs_bfloat16

TEXTS = ["the patient has a rash rash", "cough", "a mild pulse since today", "severe itch", "the valve", "breath"]
PAIRS = ["mild", "the cough", "", "a rash today", "pulse", "has"]
CODES = torch.tensor([2, 1, 0, 2, 0, 1])
PRESENT = torch.tensor([[True, True], [True, False], [False, False]])


def prepared(tmp_path, changes, multiple=False):
    preparation = prepare(scenario_on(tmp_path, notes(multiple=multiple), changes | {"task.multiple": multiple}))
    task, model = preparation.plan.task, FlatModel(seeded_model(preparation.plan.task, 0))
    model.weights.add_(torch.randn(len(model.weights), generator=torch.Generator().manual_seed(0)), alpha=0.3)
    tokens = ExampleEncoder(preparation.federation.vocabulary, task.window).tokens(TEXTS, PAIRS)
    return task, model, Batch(torch.from_numpy(with_codes(CODES.numpy(), tokens)).view(3, 2, -1), PRESENT)


def summed(model, task, batch, clip, path="fast"):
    model.zero_gradient()
    choose_clipped_sum(model, task, path).accumulate(batch, clip)
    return model.gradient.clone()


def clipped_by_hand(gradient_of_rows):
    gradients = torch.stack([gradient_of_rows([0, 1]), gradient_of_rows([2])])
    clip = float(gradients.norm(dim=1).mean())
    return clip, (gradients * (clip / gradients.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0)


@pytest.mark.parametrize("multiple", [False, True])
@pytest.mark.parametrize("name", ["lstm", "transformer"])
def test_a_built_in_classifier_takes_the_fast_path_and_ignores_padding(tmp_path, name, multiple):
    task, model, batch = prepared(tmp_path, {"model.name": name}, multiple)
    windows = batch.windows.flatten(0, 1).long()

    def gradient(rows):
        logits = torch.cat([model.module(each[each >= 0][None]) for each in windows[rows, 1:]])
        bits = (CODES[rows, None] >> torch.arange(3) & 1).float()
        loss = (
            functional.binary_cross_entropy_with_logits(logits, bits)
            if multiple
            else functional.cross_entropy(logits, CODES[rows])
        )
        return torch.cat([each.flatten() for each in torch.autograd.grad(loss, model.parameters)])

    clip, expected = clipped_by_hand(gradient)
    assert choose_path(model.module, task).path == "fast"
    assert (summed(model, task, batch, clip) - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(
    ("kind", "tune"),
    [*(("bert", tune) for tune in TUNES), *((kind, tune) for kind in list(KINDS)[1:] for tune in ("lora", "all"))],
)
def test_an_encoder_has_the_gradients_of_transformers_own_model(tmp_path, encoder_of, kind, tune):
    task, model, batch = prepared(tmp_path, encoding(encoder_of(kind), tune=tune))
    reference = transformers.AutoModel.from_pretrained(encoder_of(kind), attn_implementation="eager").eval()
    weights = model.weights.clone().requires_grad_()

    def gradient(rows):
        ours, changed = unflatten(weights, model.layout), {}
        for name, values in ours.items():
            if name.endswith("lora_B"):
                layer = name.removesuffix(".lora_B")
                changed[f"{layer}.weight"] = values @ model.module.changes[layer].lora_A
            elif "added_" in name:
                changed[name.replace("added_", "")] = values / (128 if values.ndim == 2 else 4)
        changed = {name: reference.get_parameter(name).detach() + each for name, each in changed.items()}
        states = []
        for row in rows:
            text = encoder_tokenizer(kind).encode(TEXTS[row], PAIRS[row])
            inputs = {"input_ids": torch.tensor([text.ids])}
            inputs |= {"token_type_ids": torch.tensor([text.type_ids])} if kind == "bert" else {}
            states.append(torch.func.functional_call(reference, changed, (), inputs).last_hidden_state[0, 0])
        features = (torch.relu if kind == "distilbert" else torch.tanh)(torch.stack(states))
        logits = (features @ ours["classifier.weight"].T + ours["classifier.bias"]) / 4
        return torch.autograd.grad(functional.cross_entropy(logits, CODES[rows]), weights)[0]

    clip, expected = clipped_by_hand(gradient)
    assert choose_path(model.module, task).path == "fast"
    for path, model.module.skips_padding in (("fast", True), ("loop", True), ("fast", False)):
        assert (summed(model, task, batch, clip, path) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("precision", ["float32", pytest.param("auto", marks=needs_bfloat16)])
@pytest.mark.parametrize("multiple", [False, True])
@pytest.mark.parametrize("deviation", [0.3, 30.0])
def test_one_more_record_leaves_the_others_gradients_as_they_were(tmp_path, encoder_of, precision, multiple, deviation):
    task, model, _ = prepared(tmp_path, encoding(encoder_of("bert"), tune="all", precision=precision), multiple)
    model.weights.mul_(deviation / 0.3)
    windows = task.made_up_windows(40, torch.Generator().manual_seed(0))[:, None]
    windows[0, 0, 6:] = -1
    batch = Batch(windows, torch.ones(40, 1, dtype=torch.bool))
    whole, without, alone = (
        summed(model, task, Batch(*(each[span] for each in batch)), 1e-3).double()
        for span in (slice(None), slice(1, None), slice(1))
    )
    assert whole.norm() > 1e-3 >= alone.norm()
    assert (whole - without - alone).norm() < 1e-4 * 1e-3
