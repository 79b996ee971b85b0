"""Lets Ctrl-C wait for the end of a round. With secret noise, a round that is cut short is budget thrown away."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, and is raised at the end of the block. A second is raised at once."""
    asked = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield asked
        return

    def defer(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        asked.set()
        logging.getLogger("fedmeta").warning("Stopping after this round. Press Ctrl-C again to stop at once.")

    signal.signal(signal.SIGINT, defer)
    try:
        yield asked
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if asked.is_set():
        raise KeyboardInterrupt
