"""How a run tells its caller where it stands."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedmeta.runs.preparation import Preparation
    from fedmeta.server.app import RoundReport


class Observer:
    """Silent. A subclass overrides what it wants to show."""

    def prepared(self, preparation: Preparation, folder: Path) -> None:
        """The input is valid and the noise is calibrated. Nothing has been trained."""

    def working(self, activity: str) -> None:
        """A stage other than the rounds has begun."""

    def finished_round(self, report: RoundReport) -> None:
        """A round has ended."""


class WarningObserver(Observer):
    """The default from Python: it logs the warnings, and nothing else."""

    def prepared(self, preparation: Preparation, folder: Path) -> None:
        for warning in preparation.warnings:
            logging.getLogger("fedmeta").warning(warning)
