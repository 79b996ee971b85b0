"""Made-up notes whose words tell their label, and tiny random encoders."""

import csv
import random
from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import fedmeta

LABELS = ["heart", "lung", "skin"]
TELLING = {"heart": ["pulse", "valve"], "lung": ["cough", "breath"], "skin": ["rash", "itch"]}
COMMON = ["the", "patient", "has", "a", "mild", "severe", "since", "today"]
_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
KINDS = {
    "bert": _SIZES,
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    "roberta": _SIZES | {"type_vocab_size": 1},
    "xlm-roberta": _SIZES | {"type_vocab_size": 1},
}


def notes(sites=4, each=60, seed=0, multiple=False):
    """Rows of `client`, `text` and `label`."""
    draw, rows = random.Random(seed), []
    for row in range(sites * each):
        labels = draw.sample(LABELS, draw.randint(0, 2) if multiple else 1)
        words = [*draw.choices(COMMON, k=draw.randint(3, 6)), *(draw.choice(TELLING[label]) for label in labels)]
        draw.shuffle(words)
        rows.append({"client": f"site-{row % sites}", "text": " ".join(words), "label": ";".join(labels)})
    return rows


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def scenario_on(folder, rows=None, changes=None):
    """A small LSTM with shared noise, whose words come from a public corpus."""
    (public := folder / "public.txt").write_text("\n".join([*COMMON, *(w for ws in TELLING.values() for w in ws)]))
    tables = {
        "seed": 0,
        "task": {"name": "classification", "labels": LABELS},
        "data": {"source": write_csv(folder / "notes.csv", rows or notes()), "public": str(public), "window": 12},
        "model": {"embedding": 8, "hidden": 8},
        "client": {"nominal_records": 40},
        "server": {"rounds": 4},
        "privacy": {"secure_aggregation": True},
        "evaluation": {"holdout": "records", "records": 10, "passes": 1},
        "simulation": {"workers": 0},
    }
    return fedmeta.load_scenario(tables, changes)


def encoding(base, **model):
    """The changes that turn `scenario_on` into a run on this encoder."""
    keys = {f"model.{key}": value for key, value in ({"precision": "float32"} | model).items()}
    return {**dict.fromkeys(("model.embedding", "model.hidden", "data.public")), "model.pretrained": str(base), **keys}


@cache
def encoder_tokenizer(kind):
    words = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *COMMON, *(word for each in TELLING.values() for word in each)]
    tokenizer = Tokenizer(models.WordLevel({word: place for place, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(words[:4])
    marks = processors.RobertaProcessing if "roberta" in kind else processors.BertProcessing
    tokenizer.post_processor = marks(("[SEP]", 2), ("[CLS]", 0))
    return tokenizer


def write_encoder(folder, kind="bert", seed=0, **changes):
    """With the head of its pretraining, as on the hub. Returns the folder as a string."""
    tokenizer = encoder_tokenizer(kind)
    keys = {"vocab_size": tokenizer.get_vocab_size(), "pad_token_id": 1, "max_position_embeddings": 160}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        config = transformers.AutoConfig.for_model(kind, **keys | KINDS[kind] | changes)
        model = transformers.AutoModelForMaskedLM.from_config(config)
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save(f"{folder}/tokenizer.json")
    return str(folder)
