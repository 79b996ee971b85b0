"""Tiny convex scenarios."""

from tests.support import tiny

SOURCES = ("quadratic", "logistic")


def convex(source, overrides=None):
    data = {"source": source, "vocabulary": None, "window": None, "dimension": 5, "spread": 0.3, "records": 10}
    return tiny({"data": data, "model": None, "client.nominal_records": 10} | (overrides or {}))
