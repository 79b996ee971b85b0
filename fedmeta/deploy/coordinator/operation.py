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


class Operator:
    def __init__(self, link: SuperLink) -> None:
        self.link = link

    def register(self, name: str, key_file: Path) -> None:
        """Registering the same site again changes nothing."""
        name, key = checked_name(name, "site"), read_public_key(key_file)
        for node in self.link.nodes():
            has_key = node.public_key == key
            if has_key and node.is_revoked:
                raise InputError(f"that key was revoked, as {node.name}; the site must make a new one")
            if has_key and node.name == name:
                return
            if has_key or (node.name == name and not node.is_revoked):
                raise InputError(f"{node.name} is registered with {'that' if has_key else 'another'} key")
        self.link.register(name, key)

    def revoke(self, name: str) -> None:
        sites = {node.name: node for node in self._registered()}
        if name not in sites:
            raise InputError(f"no site is registered as {name!r}; the sites are {', '.join(sites) or 'none'}")
        self.link.revoke(sites[name])

    def start(self, study: StudyFolder) -> None:
        if self.has_begun(study):
            raise InputError(f"the study {study.name} has begun already; go on with it by `fedmeta deploy resume`")
        if (run := self._latest_run(study)) and not run.is_over:
            raise InputError(f"the study {study.name} is starting; to try again, end it by `fedmeta deploy stop`")
        self._submit(study, resume=False)

    def resume(self, study: StudyFolder) -> None:
        if not self.has_begun(study):
            raise InputError(f"the study {study.name} has not begun; use `fedmeta deploy start`")
        # A SuperLink takes a minute to notice that a run has died, and the lock knows at once.
        with RunFolder(study.run).locked():
            self.stop(study)
        self._submit(study, resume=True)

    def stop(self, study: StudyFolder) -> None:
        if (run := self._latest_run(study)) and not run.is_over:
            self.link.stop(run)

    def watch(self, study: StudyFolder, warn: Callable[[str], None]) -> Iterator[dict[str, Any]]:
        """Each round's line of `metrics.jsonl`, until the run has ended. Raises if it failed."""
        shown = warned = 0
        while run := self._latest_run(study):
            entries = [entry for entry in RunFolder(study.run).read_metrics() if entry["round"] > shown]
            yield from entries
            shown = entries[-1]["round"] if entries else shown
            if entries or run.is_over:
                for warning in _WARNING.findall(self.link.log(run))[warned:]:
                    warn(warning)
                    warned += 1
            if run.failure:
                raise FedmetaError(f"the study {study.name} did not finish: {run.failure}")
            if run.is_over:
                return
            time.sleep(_POLL_SECONDS)
        raise InputError(f"the study {study.name} has no run to watch; use `fedmeta deploy start`")

    def has_begun(self, study: StudyFolder) -> bool:
        return RunFolder(study.run).scenario.exists()

    def _registered(self) -> list[Node]:
        return [node for node in self.link.nodes() if not node.is_revoked]

    def _latest_run(self, study: StudyFolder) -> RunState | None:
        return next((run for run in self.link.runs() if run.config.get("study") == study.name), None)

    def _submit(self, study: StudyFolder, *, resume: bool) -> None:
        if not (sites := self._registered()):
            raise InputError("no site is registered; use `fedmeta deploy register`")
        launch = Launch(
            scenario=str(study.scenario.absolute()),
            study=study.name,
            out=str(study.run.absolute()),
            sites=len(sites),
            evaluation=str(study.evaluation.absolute()) if study.evaluation else "",
            resume=resume,
        )
        self.link.submit(files("fedmeta.deploy").joinpath("manifest.toml").read_bytes(), launch.model_dump())
