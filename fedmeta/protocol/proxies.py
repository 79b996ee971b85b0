"""Keeps calls within a machine away from the proxy that its environment names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_proxy() -> Iterator[None]:
    """A client of Flower's that is made inside never uses one. It takes no option, and reads the environment once."""
    before = os.environ.get("no_proxy")
    os.environ["no_proxy"] = "*"
    try:
        yield
    finally:
        if before is None:
            del os.environ["no_proxy"]
        else:
            os.environ["no_proxy"] = before
