"""What a coordinator's operator does through the Control API. It loads no model, so it answers quickly."""

import re
import time
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from fedmeta.deploy.coordinator.launch import Launch
from fedmeta.deploy.folders import StudyFolder
from fedmeta.deploy.keys import read_public_key
from fedmeta.errors import FedmetaError, InputError
from fedmeta.protocol.names import checked_name
from fedmeta.protocol.superlink import Node, RunState, SuperLink
from fedmeta.runs.folder import RunFolder

_POLL_SECONDS = 4.0
_WARNING = re.compile(r"^\S+ \S+ WARNING (.*)\n", re.MULTILINE)


def register(link: SuperLink, name: str, key_file: Path) -> None:
    """Registering the same site again changes nothing."""
    name, key = checked_name(name, "site"), read_public_key(key_file)
    for node in link.nodes():
        if node.public_key == key and node.is_revoked:
            raise InputError(f"that key was revoked, as {node.name}; the site must make a new one")
        if (node.name, node.public_key) == (name, key):
            return
        if node.public_key == key or (node.name == name and not node.is_revoked):
            raise InputError(f"{node.name} is registered with {'that' if node.public_key == key else 'another'} key")
    link.register(name, key)


def revoke(link: SuperLink, name: str) -> None:
    sites = {node.name: node for node in registered(link)}
    if name not in sites:
        raise InputError(f"no site is registered as {name!r}; the sites are {', '.join(sites) or 'none'}")
    link.revoke(sites[name])


def registered(link: SuperLink) -> list[Node]:
    return [node for node in link.nodes() if not node.is_revoked]


def has_begun(out: Path) -> bool:
    return RunFolder(out).scenario.exists()


def start(link: SuperLink, study: StudyFolder, out: Path) -> None:
    if has_begun(out):
        raise InputError(f"the study {study.name} has begun already; go on with it by `fedmeta deploy resume`")
    if (run := latest_run(link, study)) and not run.is_over:
        raise InputError(f"the study {study.name} is starting; to try again, end it by `fedmeta deploy stop`")
    _submit(link, study, out, resume=False)


def resume(link: SuperLink, study: StudyFolder, out: Path) -> None:
    if not has_begun(out):
        raise InputError(f"the study {study.name} has not begun; use `fedmeta deploy start`")
    # A SuperLink takes a minute to notice that a run has died, and the lock knows at once.
    with RunFolder(out).locked():
        stop(link, study)
    _submit(link, study, out, resume=True)


def stop(link: SuperLink, study: StudyFolder) -> None:
    if (run := latest_run(link, study)) and not run.is_over:
        link.stop(run)


def latest_run(link: SuperLink, study: StudyFolder) -> RunState | None:
    return next((run for run in link.runs() if run.config.get("study") == study.name), None)


def watch(link: SuperLink, study: StudyFolder, out: Path, warn: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    """Each round's line of `metrics.jsonl`, until the run has ended. Raises if it failed."""
    shown = warned = 0
    while run := latest_run(link, study):
        entries = [entry for entry in RunFolder(out).read_metrics() if entry["round"] > shown]
        yield from entries
        shown = entries[-1]["round"] if entries else shown
        if entries or run.is_over:
            for warning in _WARNING.findall(link.log(run))[warned:]:
                warn(warning)
                warned += 1
        if run.failure:
            raise FedmetaError(f"the study {study.name} did not finish: {run.failure}")
        if run.is_over:
            return
        time.sleep(_POLL_SECONDS)
    raise InputError(f"the study {study.name} has no run to watch; use `fedmeta deploy start`")


def _submit(link: SuperLink, study: StudyFolder, out: Path, *, resume: bool) -> None:
    if not (sites := registered(link)):
        raise InputError("no site is registered; use `fedmeta deploy register`")
    launch = Launch(
        scenario=str(study.scenario.absolute()),
        study=study.name,
        out=str(out.absolute()),
        sites=len(sites),
        evaluation=str(study.evaluation.absolute()) if study.evaluation else "",
        resume=resume,
    )
    link.submit(files("fedmeta.deploy").joinpath("manifest.toml").read_bytes(), launch.model_dump())
