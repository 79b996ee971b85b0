"""Time and memory of loading unsorted Parquet rows: `python -m benchmarks.parquet_loading [--rows 50000000]`.

It loads a tenth of the rows and then all of them, each in a new process and with an empty cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from fedmeta.data.federation.loading import load_federation
from fedmeta.data.settings import DataSettings

MOST_GIGABYTES, MOST_TIME_RATIO = 4, 12
ROWS_PER_CLIENT, RECORDS_PER_CLIENT, WORDS, WORDS_PER_ROW = 500, 250, 50_000, 6
_ROWS_AT_ONCE = 1_000_000


def write_rows(path: Path, rows: int) -> None:
    """Each row has a random client, record and time, and six words drawn by Zipf's law."""
    random = np.random.default_rng(0)
    words = pl.Series([f"w{index:x}" for index in range(WORDS)])
    shards = []
    for start in range(0, rows, _ROWS_AT_ONCE):
        count = min(_ROWS_AT_ONCE, rows - start)
        ranks = (WORDS ** random.random((WORDS_PER_ROW, count))).astype(np.int64) - 1
        shards.append(path.with_suffix(f".{start}"))
        pl.select(
            client="user-" + pl.lit(pl.Series(random.integers(rows // ROWS_PER_CLIENT, size=count))).cast(pl.String),
            record=pl.Series(random.integers(RECORDS_PER_CLIENT, size=count)),
            sent=pl.Series(random.integers(1_600_000_000_000, 1_700_000_000_000, count)).cast(pl.Datetime("ms")),
            text=pl.concat_str([pl.lit(words.gather(column)) for column in ranks], separator=" "),
        ).write_parquet(shards[-1], compression="lz4")
    pl.scan_parquet(shards).sink_parquet(path, compression="snappy", row_group_size=_ROWS_AT_ONCE)
    for shard in shards:
        shard.unlink()


def load(path: Path, rows: int) -> None:
    settings = DataSettings(
        source=str(path), record_column="record", record_scope="client", time_column="sent", public_fraction=0.1
    )
    started, cpu = time.perf_counter(), time.process_time()
    federation = load_federation(settings, protected=True)
    took = {"seconds": time.perf_counter() - started, "cpu": time.process_time() - cpu}
    clients = federation.public + federation.training + federation.validation + federation.test
    if federation.store.count_tokens(clients)[0] != rows * WORDS_PER_ROW:
        sys.exit("words were lost")
    # Not getrusage, whose peak a process inherits from its parent.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print(json.dumps(took | {"gigabytes": int(peak.split()[1]) * 1024 / 1e9}))


def measure(rows: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        write_rows(path, rows)
        command = [sys.executable, "-m", __spec__.name, "--rows", str(rows), "--load", str(path)]
        environment = os.environ | {"XDG_CACHE_HOME": folder}
        first, again = (json.loads(subprocess.check_output(command, env=environment)) for _ in range(2))
        print(
            f"{rows:,} rows, {path.stat().st_size / 1e6:,.0f} MB: {first['seconds']:.1f} s "
            f"({first['cpu']:.1f} s of CPU), {first['gigabytes']:.2f} GB; "
            f"from the cache {again['seconds']:.1f} s, {again['gigabytes']:.2f} GB",
            flush=True,
        )
    return first


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--load", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.load:
        load(arguments.load, arguments.rows)
    else:
        small, large = measure(arguments.rows // 10), measure(arguments.rows)
        ratio = large["seconds"] / small["seconds"]
        print(f"ten times the rows: {ratio:.1f} times the time, {large['cpu'] / small['cpu']:.1f} times the CPU time")
        sys.exit(0 if large["gigabytes"] < MOST_GIGABYTES and ratio <= MOST_TIME_RATIO else 1)
