"""The work of all: rank 8 on the attention's input projection, in batches of 32 messages, with two threads."""

from pathlib import Path

import polars as pl

MODEL, RANK, LONGEST, BATCH, THREADS = "distilbert/distilgpt2", 8, 64, 32, 2
CLIP, NOISE_MULTIPLIER, LEARNING_RATE = 0.1, 1.0, 0.01
WARM_UP_BATCHES = 2


def batches_of_messages(file: Path, count: int) -> list[list[str]]:
    """The same for all. The first ones warm a contender up, and are not timed."""
    texts = pl.read_ndjson(file)["text"]
    drawn = texts.filter(texts != "").sample((WARM_UP_BATCHES + count) * BATCH, seed=0, shuffle=True).to_list()
    return [drawn[start : start + BATCH] for start in range(0, len(drawn), BATCH)]
