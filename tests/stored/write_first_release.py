"""Wrote `first_release/`, as users of the commit 9638f5d would have. Those files stand for theirs: never rewrite them.

    PYTHONPATH=CHECKOUT_OF_9638f5d python tests/stored/write_first_release.py NEW_FOLDER

It needs that commit's code. Stored scenarios and policies hold absolute paths, so it works in one fixed place.
"""

import json
import os
import random
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import fedmeta
from fedmeta.deploy.coordinator_setup import create_coordinator
from fedmeta.deploy.site import Site
from fedmeta.deploy.site_setup import SiteChoices, create_site
from fedmeta.deploy.study import DeployedStudy
from fedmeta.evaluation.evaluator import Evaluator
from fedmeta.privacy.ledger import Ledger
from fedmeta.privacy.lifetime import Bound
from fedmeta.protocol.bundles import unbundle
from fedmeta.protocol.internals import FIRST_NODE_ID, begin_simulated_run, simulated_context
from fedmeta.runs.execution import open_run
from fedmeta.runs.folder import RunFolder
from fedmeta.server import checkpoint
from fedmeta.simulation.pool import InProcessPool

HOME = Path("/srv/example")
# Keys stay with their owners, and a report is rebuilt from the other files.
LEFT_OUT = shutil.ignore_patterns("server.key", "site", ".lock", "report.html", "cache")
WORDS = ["red", "green", "blue", "cat", "dog", "runs", "sleeps"]

# Each leaves most keys to their defaults, as a user's file does.
SHARED = """
[model]
embedding = 4
hidden = 4

[client]
nominal_records = 12
max_participations = 2

[server]
rounds = 5
cohort = 3

[evaluation]
clients = 2
passes = 1
baselines = ["unigram"]

[simulation]
workers = 0
"""
SCENARIOS = {
    "phones.toml": "seed = 0\n\n[data]\nclients = 24\nrecords = 12\nvocabulary = 30\nwindow = 4\n",
    "messages.toml": '[data]\nsource = "messages.csv"\npublic_fraction = 0.1\nvalidation_fraction = 0.2\nwindow = 4\n',
    "study.toml": '[data]\nsource = "notes.csv"\npublic = "public.txt"\nwindow = 4\n',
}
INTERRUPTED = {
    "seeded": ("phones.toml", {"server.weighting": "equal", "server.optimizer": "adam"}),
    "weighted": ("phones.toml", {"seed": None}),
    "adaptive": ("phones.toml", {"seed": None, "privacy.protect": ["global"], "privacy.global.adaptive.vote_noise": 2}),
    "local": ("phones.toml", {"seed": None, "privacy.protect": ["task_global", "local"], "client.adafest": {}}),
    "own-file": ("messages.toml", {}),
    "numbered-records": ("messages.toml", {"data.record_column": "thread", "data.min_records": 0}),
    "held-back-records": ("messages.toml", {"evaluation.holdout": "records", "evaluation.records": 2}),
}


def write_inputs():
    draw = random.Random(0)

    def text():
        return " ".join(draw.choices(WORDS, k=4))

    messages = (f"user-{client},{row // 2},{text()}\n" for client in range(24) for row in range(12))
    Path("messages.csv").write_text("client,thread,text\n" + "".join(messages))
    Path("notes.csv").write_text("patient,text\n" + "".join(f"p{row // 2},{text()}\n" for row in range(60)))
    Path("public.txt").write_text("".join(text() + "\n" for _ in range(20)))
    for name, own in SCENARIOS.items():
        Path(name).write_text(own + SHARED)


class PowerCutError(Exception):
    pass


def cut_short(command, charges, *arguments, **options):
    """Stops just after so many rounds were charged, so that the last is in the ledger and in no other file."""
    charge = Ledger.charge

    def charge_and_count(*own):
        nonlocal charges
        charge(*own)
        if not (charges := charges - 1):
            raise PowerCutError

    Ledger.charge = charge_and_count
    with suppress(PowerCutError):
        command(*arguments, **options)
    Ledger.charge = charge


def write_simulations():
    fedmeta.run("messages.toml", out="finished")
    suggested = fedmeta.suggest("finished", "red cat", count=3).meta
    Path("suggested.json").write_text(json.dumps({each.word: each.chance for each in suggested}) + "\n")
    for name, (scenario, overrides) in INTERRUPTED.items():
        cut_short(fedmeta.run, 3, scenario, overrides=overrides, out=f"interrupted/{name}")
    fedmeta.compare("phones.toml", out="comparison", arms=["none", "task_global"])
    table = {"sweep": {"grid": {"privacy.task_global.epsilon": [2, 4]}}}
    fedmeta.sweep("phones.toml", overrides=table | {"data.validation_fraction": 0.2}, out="finished-sweep")
    numbered = INTERRUPTED["numbered-records"][1]
    cut_short(fedmeta.sweep, 5 + 3, "messages.toml", overrides=table | numbered, out="interrupted-sweep")


def write_deployment():
    """One site approves a study's plan, and answers the first of its two rounds."""
    scenario = fedmeta.load_scenario("study.toml", {"server.cohort": 1, "server.rounds": 2})
    invitation = create_coordinator(Path("hub"), "hub.example.org:8443", "notes", scenario, None)
    create_site(invitation, Path("ward"), SiteChoices(Path("notes.csv"), Bound(10.0, 1e-6), "patient"))
    policy = Path("ward/policy.toml")
    policy.write_text(policy.read_text().replace("# plans = ", "plans = "))

    begin_simulated_run()
    app = Site(Path("ward")).client_app()

    def send_and_receive(messages):
        for message in messages:
            reply = app(message, simulated_context(FIRST_NODE_ID))
            unbundle(reply.content)
            yield reply

    study = DeployedStudy("notes", fedmeta.load_scenario("hub/studies/notes/scenario.toml"), None)
    preparation = study.prepare({"ward": 12})
    with open_run(preparation, RunFolder("hub/runs/notes")) as opened:
        rounds = opened.coordinator.rounds(SimpleNamespace(send_and_receive=send_and_receive), {"ward": FIRST_NODE_ID})
        opened.record_round(next(rounds), Evaluator(study.plan.task, preparation.holdout, InProcessPool().run_all))
        opened.coordinator.save()


if __name__ == "__main__":
    out = Path(sys.argv[1]).absolute()
    HOME.mkdir()
    os.chdir(HOME)
    os.environ["XDG_CACHE_HOME"] = str(HOME / "cache")
    checkpoint._WORK_PER_SAVE = 0  # One a round, whatever this machine's speed.
    try:
        write_inputs()
        write_simulations()
        write_deployment()
        shutil.copytree(HOME, out, ignore=LEFT_OUT)
    finally:
        shutil.rmtree(HOME)
