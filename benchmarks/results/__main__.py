"""`python -m benchmarks.results TEXTS [STUDY...]`. It exits with 1 if a study misses a target."""

import argparse
import sys
from pathlib import Path

from benchmarks.results import correlated_noise, paper, pretrained, shared_noise, studies

# By name: the study, and the folder of its runs.
STUDIES = {
    "shared_shakespeare": (shared_noise.shakespeare, "shared_shakespeare"),
    "shared_ubuntu_irc": (shared_noise.ubuntu_irc, "shared_ubuntu_irc"),
    "shared_wikipedia": (shared_noise.wikipedia, "shared_wikipedia"),
    "shared_medquad": (shared_noise.medquad, "shared_medquad"),
    "pretrained": (pretrained.ubuntu_irc, "pretrained"),
    "correlated_noise": (correlated_noise.ubuntu_irc, "correlated_noise"),
    "shakespeare": (studies.shakespeare, "shakespeare"),
    "ubuntu_irc": (studies.ubuntu_irc, "ubuntu_irc"),
    "warm_start": (studies.warm_start, "ubuntu_irc"),
    "defaults": (studies.defaults, "."),
    "hospitals": (studies.hospitals, "hospitals"),
    "shakespeare_tasks": (paper.SHAKESPEARE_TASKS.small_model, "shakespeare_tasks"),
    "wikipedia_tasks": (paper.WIKIPEDIA_TASKS.small_model, "wikipedia_tasks"),
    "shakespeare_paper": (paper.SHAKESPEARE_TASKS.paper_model, "shakespeare_tasks"),
    "wikipedia_paper": (paper.WIKIPEDIA_TASKS.paper_model, "wikipedia_tasks"),
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
parser.add_argument("texts", type=Path, help="the folder with NAME.jsonl.gz, as docs/data.md lists them")
parser.add_argument("names", nargs="*", default=list(STUDIES), metavar="STUDY", help=", ".join(STUDIES))
parser.add_argument("--out", type=Path, default=Path("runs/results"), help="runs found here are not repeated")
arguments = parser.parse_args()
if unknown := set(arguments.names) - STUDIES.keys():
    parser.error(f"{unknown.pop()!r} is not one of {', '.join(STUDIES)}")
verdicts = []
for name in arguments.names:
    study, folder = STUDIES[name]
    print(f"## {name}", flush=True)
    verdicts.append(study(arguments.texts, arguments.out / folder))
sys.exit(0 if all(verdicts) else 1)
