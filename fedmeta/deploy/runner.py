"""The one process of a site that reads its records. It stays warm, and runs installed code alone."""

import logging
from pathlib import Path
from typing import NoReturn

import numpy as np

from fedmeta.client.app import hiding_failures
from fedmeta.data.records import Records
from fedmeta.deploy.site import Site, log_failure
from fedmeta.models.language import LanguageTask
from fedmeta.models.settings import Architecture
from fedmeta.privacy.mechanisms import Allowance, SampledGaussian
from fedmeta.privacy.randomness import SecretKeys
from fedmeta.protocol.supernode import serve_tasks
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.trainer import Trainer

logger = logging.getLogger("fedmeta.site")


def serve(path: Path, supernode: str, ready_file: Path | None) -> NoReturn:
    """Raises `InputError` at once for a bad policy or data file, and at any time for a damaged ledger."""
    if ready_file:
        ready_file.unlink(missing_ok=True)
    site = Site(path)
    # Flower itself raises on a kind of message that the app does not know.
    app = hiding_failures(site.client_app(), log_failure)
    _warm_up()
    logger.info("ready, with %d records to train on and %d held back", *map(len, site.records))
    if ready_file:
        ready_file.touch()
    serve_tasks(supernode, app, after_each=site.ledger.verify)


def _warm_up() -> None:
    """A first participation compiles kernels, which would take a round's time, and more with some data than other."""
    task = LanguageTask(model=Architecture(embedding=8, hidden=8), vocabulary=8, window=2)
    trainer = Trainer(task, TrainingSettings())
    made_up = Records.from_counts(np.ones((4, 3), np.int32), [1] * 4)
    allowance = Allowance(steps=1, batches=SampledGaussian(rate=1.0, divisor=4.0, clip=1.0, noise_multiplier=1.0))
    trainer.update(trainer.model.weights.clone(), made_up, allowance, SecretKeys().stream)
