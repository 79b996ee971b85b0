"""Whether one of a site's services can work, for its log and its health check."""

import logging
from pathlib import Path

logger = logging.getLogger("fedmeta.site")


class Health:
    """`ready_file` exists while all is well. Otherwise the same name with `.reason` says what is wrong."""

    def __init__(self, ready_file: Path | None) -> None:
        self._ready_file = ready_file
        self._problem: str | None = None
        self.show("it is starting")

    def report(self, problem: str | None) -> None:
        """Each change is logged once."""
        if problem != self._problem:
            if problem is None:
                logger.info("working again")
            else:
                logger.error("%s", problem)
        self._problem = problem
        self.show(problem)

    def show(self, problem: str | None) -> None:
        if self._ready_file is None:
            return
        if problem is None:
            self._ready_file.touch()
        else:
            Path(f"{self._ready_file}.reason").write_text(problem + "\n", encoding="utf-8")
            self._ready_file.unlink(missing_ok=True)
