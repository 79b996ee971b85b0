"""The log of a long-running process."""

import logging


def show_logs() -> None:
    """fedmeta's own lines alone: the root logger would also report every HTTP request."""
    logger = logging.getLogger("fedmeta")
    if not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
