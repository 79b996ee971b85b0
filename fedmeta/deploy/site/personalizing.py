"""Personalizes final models in a process of its own, so that nothing that a coordinator can see waits for it.

What is left to do is read from the disk, so it outlives a restart.
"""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.logs import show_logs
from fedmeta.deploy.site.app import Site
from fedmeta.deploy.site.final_model import as_trained, awaiting_personalization, personalize_model
from fedmeta.deploy.site.plan_review import PlanReview
from fedmeta.deploy.site.policy import read_policy
from fedmeta.deploy.site.records import load_site_records, vocabulary_of
from fedmeta.kernels.threads import one_thread
from fedmeta.protocol.plan import Plan

# After a reply is handed over, the SuperNode still has to send it.
_QUIET_SECONDS = 5.0
_LOWEST_PRIORITY = 19

logger = logging.getLogger("fedmeta.site")


class Personalizer:
    """For a runner. The process stands still while a message is answered, and for a while after."""

    def __init__(self, site: Site) -> None:
        self._site, self._resume_at = site, 0.0
        self._tried: set[str] = set()
        self.process: subprocess.Popen[bytes] | None = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        if self.process:
            self.process.send_signal(signal.SIGSTOP)
        yield
        self._resume_at = time.monotonic() + _QUIET_SECONDS

    def go_on(self) -> None:
        if time.monotonic() < self._resume_at:
            return
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            return
        if self.process and self.process.returncode:
            logger.error("personalizing ended with status %d; a restart tries it again", self.process.returncode)
        self.process = None
        if name := min(awaiting_personalization(self._site.folder.models) - self._tried, default=None):
            self._tried.add(name)
            if study := self._site.ledger.studies().get(name):
                # It is given the plan, since it must not be stopped while it holds the ledger's lock. In a group of
                # its own, the system ends it if it is left stopped by a runner that was killed.
                command = [sys.executable, "-P", "-m", __name__, str(self._site.folder.path.absolute()), study.plan]
                self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()


@contextmanager
def personalizing_afterwards(site: Site, *, expects_a_model: bool) -> Iterator[None]:
    """For a stock SuperNode, whose process ends with its message. Only a fork keeps the site's own loader.

    It forks before any record is read, since copying them would take time.
    """
    if not expects_a_model and not awaiting_personalization(site.folder.models):
        yield
        return
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)  # Flower's handlers would report on the parent's task.
            os.close(writer)
            os.read(reader, 1)
            time.sleep(_QUIET_SECONDS)
            _personalize_all(site)
        except Exception:
            logger.exception("could not personalize")
        finally:
            os._exit(0)
    os.close(reader)
    try:
        yield
    finally:
        os.close(writer)


def _personalize_all(site: Site) -> None:
    with FileLock(site.folder.ledger.with_name("personalizing.lock")), one_thread():
        os.nice(_LOWEST_PRIORITY)
        for name in sorted(awaiting_personalization(site.folder.models)):
            logger.info("%s", site.personalize(name))


def _personalize_one(folder: SiteFolder, plan: Plan) -> None:
    policy = read_policy(folder.policy)
    plan, vocabulary = as_trained(plan, folder.models / str(plan.study), vocabulary_of(policy, folder.path))
    os.nice(_LOWEST_PRIORITY)
    task = PlanReview(policy, vocabulary, folder.path).task_of(plan)
    records = load_site_records(policy, folder.path, vocabulary)
    with one_thread():
        logger.info("%s", personalize_model(folder.models / str(plan.study), task, records, policy.evaluation))


if __name__ == "__main__":
    show_logs()
    _personalize_one(SiteFolder(Path(sys.argv[1])), Plan.model_validate_json(sys.argv[2]))
