"""Exits with 1 if a target is missed."""

import argparse
import sys
from pathlib import Path

from benchmarks.adafest.accuracy import compare_tables
from benchmarks.adafest.step_time import compare_steps

parser = argparse.ArgumentParser(prog="python -m benchmarks.adafest")
parser.add_argument(
    "articles",
    nargs="?",
    type=Path,
    help="gzipped JSON Lines with client (article), record (paragraph) and text. Left out, a step is timed.",
)
articles = parser.parse_args().articles
sys.exit(0 if (compare_tables(articles) if articles else compare_steps()) else 1)
