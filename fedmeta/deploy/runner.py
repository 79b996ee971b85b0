"""The service of a site that reads its records. It stays warm, and runs installed code alone."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from fedmeta.client.app import hiding_failures
from fedmeta.deploy.health import Health
from fedmeta.deploy.keys import read_runner_secret
from fedmeta.deploy.site import Site, log_failure
from fedmeta.errors import InputError
from fedmeta.protocol.supernode import serve_tasks
from fedmeta.training.warm_up import compile_kernels

logger = logging.getLogger("fedmeta.site")


class _Supervisor:
    def __init__(self, site: Site, health: Health) -> None:
        self._site, self._health = site, health

    def report(self, problem: str | None) -> None:
        self._health.report(problem)

    @contextmanager
    def answering(self) -> Iterator[None]:
        yield
        self._site.ledger.verify()

    def idle(self) -> None:
        pass


def serve(path: Path, supernode: str, secret_file: Path, ready_file: Path | None) -> NoReturn:
    """Raises `InputError` at once for a bad policy or data file, and at any time for a damaged ledger."""
    health = Health(ready_file)
    try:
        secret, site = read_runner_secret(secret_file), Site(path)
        # Flower itself raises on a kind of message that the app does not know.
        app = hiding_failures(site.client_app(), log_failure)
        # It would take a round's time, and more with some data than with other.
        compile_kernels()
        logger.info("ready, with %d records to train on and %d held back", *map(len, site.records))
        health.report(None)
        serve_tasks(supernode, secret, app, _Supervisor(site, health))
    except InputError as error:
        health.show(str(error))
        raise
