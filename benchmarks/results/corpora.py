"""Cuts real text into tasks of equal size, as in *Differentially Private Meta-Learning*. A record is ten words."""

from pathlib import Path

import polars as pl

_WORD = r"[\p{L}\p{N}]+(?:'[\p{L}\p{N}]+)*"
_WORDS_PER_RECORD = 10


def write_tasks(source: Path, folder: Path, *, trained_words: int) -> None:
    """`tasks.parquet` gets the clients with enough words, and up to a quarter more. `rest.parquet` gets the others."""
    words = (
        pl.read_ndjson(source)
        .select("client", word=pl.col("text").str.extract_all(_WORD))
        .explode("word")
        .drop_nulls()
        .with_columns(place=pl.int_range(pl.len()).over("client"), is_task=pl.len().over("client") >= trained_words)
        .filter(pl.col("place") < trained_words * 5 // 4)
    )
    records = words.group_by("client", "is_task", pl.col("place") // _WORDS_PER_RECORD, maintain_order=True).agg(
        text=pl.col("word").str.join(" ")
    )
    folder.mkdir(parents=True, exist_ok=True)
    for name, is_task in (("tasks", True), ("rest", False)):
        records.filter(is_task=is_task).select("client", "text").write_parquet(folder / f"{name}.parquet")
