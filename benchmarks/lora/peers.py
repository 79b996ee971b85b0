"""peft, with Opacus or without. Each batch is padded to its longest message."""

import warnings
from collections.abc import Callable

import peft
import torch
import transformers
from torch.nn import functional

from benchmarks.lora.workload import BATCH, CLIP, LEARNING_RATE, LONGEST, MODEL, NOISE_MULTIPLIER, RANK, THREADS


def peer_steps(mode: str | None, precision: str, batches: list[list[str]]) -> Callable[[int], None]:
    """`mode` is that of Opacus. As in fedmeta, there is no dropout and the first factor is frozen, which saves work."""
    torch.set_num_threads(THREADS)
    warnings.simplefilter("ignore")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, pad_token="<|endoftext|>")
    no_dropout = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
    base = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, precision), **no_dropout)
    model = peft.get_peft_model(base, peft.LoraConfig(r=RANK, target_modules=["c_attn"], fan_in_fan_out=True)).train()
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("lora_B" in name)
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], LEARNING_RATE)
    criterion = torch.nn.CrossEntropyLoss()
    if mode:
        model, optimizer, criterion = _made_private(model, optimizer, criterion, mode)
    started = [[tokenizer.bos_token + text for text in batch] for batch in batches]
    encoded = [
        tokenizer(each, padding=True, truncation=True, max_length=LONGEST + 1, return_tensors="pt") for each in started
    ]

    def step(index: int) -> None:
        ids, mask = encoded[index]["input_ids"], encoded[index]["attention_mask"]
        logits = model(input_ids=ids[:, :-1], attention_mask=mask[:, :-1], use_cache=False).logits
        targets = ids[:, 1:].masked_fill(mask[:, 1:] == 0, -100).flatten()
        if mode == "ghost":
            loss = criterion(logits.flatten(0, 1), targets, shape=logits.shape)
        else:
            loss = functional.cross_entropy(logits.flatten(0, 1), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def _made_private(model, optimizer, criterion, mode):
    from opacus import PrivacyEngine  # The peer without privacy is not to be weighed with it.

    private = PrivacyEngine().make_private(
        module=model,
        optimizer=optimizer,
        criterion=criterion,
        data_loader=torch.utils.data.DataLoader(range(100 * BATCH), BATCH),
        noise_multiplier=NOISE_MULTIPLIER,
        max_grad_norm=CLIP,
        poisson_sampling=False,
        grad_sample_mode=mode,
    )
    return private[0], private[1], private[2] if mode == "ghost" else criterion
