"""One generated federation, written as text for fedmeta and as token ids for the peers."""

import json
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from benchmarks.speed.workloads import WINDOWS, Workload
from fedmeta.data.text.vocabulary import START, UNKNOWN

TEXT = "clients.jsonl"
TOKENIZER = "tokenizer.json"


def write_data(workload: Workload, folder: Path) -> None:
    """Each record is one full window of known words, drawn by Zipf's law so that words repeat as in text."""
    tokens = [UNKNOWN, START, *(f"w{number}" for number in range(2, workload.vocabulary))]
    tokenizer = Tokenizer(models.WordLevel({token: number for number, token in enumerate(tokens)}, unk_token=UNKNOWN))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / TOKENIZER))

    words = np.arange(2, workload.vocabulary)
    frequencies = 1 / (words - 1)
    shape = (workload.clients, workload.records, workload.window)
    targets = np.random.default_rng(0).choice(words, shape, p=frequencies / frequencies.sum())
    np.save(folder / WINDOWS, np.insert(targets, 0, tokens.index(START), axis=-1))
    with (folder / TEXT).open("w") as file:
        for client, records in enumerate(targets.tolist()):
            for record in records:
                text = " ".join(tokens[word] for word in record)
                print(json.dumps({"client": f"client-{client}", "text": text}), file=file)
