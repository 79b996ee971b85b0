"""The service of a site that reads its records. It stays warm, and runs installed code alone."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NoReturn

from fedmeta.client.app import hiding_failures
from fedmeta.deploy.keys import read_runner_secret
from fedmeta.deploy.site.app import Site, log_failure
from fedmeta.deploy.site.health import Health
from fedmeta.deploy.site.personalizing import Personalizer
from fedmeta.errors import InputError
from fedmeta.protocol.supernode import serve_tasks
from fedmeta.training.warm_up import compile_kernels

logger = logging.getLogger("fedmeta.site")


class _Supervisor:
    def __init__(self, site: Site, health: Health, personalizer: Personalizer) -> None:
        self._site, self._health, self._personalizer = site, health, personalizer

    def report(self, problem: str | None) -> None:
        self._health.report(problem)

    @contextmanager
    def answering(self) -> Iterator[None]:
        with self._personalizer.paused():
            yield
        self._site.ledger.verify()

    def idle(self) -> None:
        self._personalizer.go_on()


def serve(path: Path, supernode: str, secret_file: Path, ready_file: Path | None) -> NoReturn:
    """Raises `InputError` at once for a bad policy or data file, and at any time for a damaged ledger."""
    health = Health(ready_file)
    try:
        secret = read_runner_secret(secret_file)
        # After a restart, a message may be waiting for this.
        site = Site(path, pads_reading=True)
        # Flower itself raises on a kind of message that the app does not know.
        app = hiding_failures(site.client_app(), log_failure)
        # It could take longer than the coordinator waits for its first answer.
        compile_kernels()
        sizes = map(len, site.records)
        logger.info("ready, with %d records to train on and %d held back. One record is %s", *sizes, site.unit)
        health.report(None)
        with closing(Personalizer(site)) as personalizer:
            serve_tasks(supernode, secret, app, _Supervisor(site, health, personalizer))
    except InputError as error:
        health.show(str(error))
        raise
