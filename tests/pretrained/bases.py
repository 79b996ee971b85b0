"""Tiny random pretrained models, each in a folder as `save_pretrained` leaves it."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from fedmeta.models.pretrained.files import find_base
from fedmeta.models.settings import ModelSettings
from fedmeta.tasks.next_word.pretrained import PretrainedTask
from fedmeta.tasks.tuning import vocabulary_of_base
from tests.support import chatter

END = "<|endoftext|>"
_LLAMA_STYLE = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "attention_dropout": 0.3,
    "max_position_embeddings": 96,
}
KINDS = {
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 96, "resid_pdrop": 0.3},
    "llama": _LLAMA_STYLE,
    "mistral": _LLAMA_STYLE,
    "qwen2": _LLAMA_STYLE | {"tie_word_embeddings": True},
    "qwen3": _LLAMA_STYLE,
    "gpt_neox": {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2},
}


@cache
def tiny_tokenizer():
    """Of bytes, as GPT-2's is. Short words of `chatter` are one token, and long ones several."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=280, special_tokens=[END], initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator((line for lines in chatter().values() for line in lines), trainer)
    return tokenizer


def write_base(folder, kind="gpt2", seed=0, dtype=torch.float32, **changes):
    """Returns the folder as a string."""
    keys = {"vocab_size": 280, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None} | KINDS[kind] | changes
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **keys))
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tiny_tokenizer(), eos_token=END).save_pretrained(folder)
    return str(folder)


def tuning(base, **model):
    """The overrides that turn `tests.support.tiny` into a run on this base."""
    built_in = dict.fromkeys(("model.embedding", "model.hidden", "model.layers", "data.vocabulary"))
    keys = {f"model.{key}": value for key, value in model.items()}
    return {**built_in, "model.pretrained": str(base), "data.window": 12, "model.precision": "float32", **keys}


def task_on(base, window=12, **model):
    files = find_base(str(base))
    architecture = ModelSettings(pretrained=str(base), **{"precision": "float32"} | model).architecture()
    return PretrainedTask(
        model=architecture, vocabulary=vocabulary_of_base(files).size, window=window, pretrained=files.base
    )
