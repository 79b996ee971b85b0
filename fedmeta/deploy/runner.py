"""The one process of a site that reads its records. It stays warm, and runs installed code alone."""

import logging
from pathlib import Path
from typing import NoReturn

from fedmeta.client.app import hiding_failures
from fedmeta.deploy.site import Site, log_failure
from fedmeta.protocol.supernode import serve_tasks
from fedmeta.training.warm_up import compile_kernels

logger = logging.getLogger("fedmeta.site")


def serve(path: Path, supernode: str, ready_file: Path | None) -> NoReturn:
    """Raises `InputError` at once for a bad policy or data file, and at any time for a damaged ledger."""
    if ready_file:
        ready_file.unlink(missing_ok=True)
    site = Site(path)
    # Flower itself raises on a kind of message that the app does not know.
    app = hiding_failures(site.client_app(), log_failure)
    # It would take a round's time, and more with some data than with other.
    compile_kernels()
    logger.info("ready, with %d records to train on and %d held back", *map(len, site.records))
    if ready_file:
        ready_file.touch()
    serve_tasks(supernode, app, after_each=site.ledger.verify)
