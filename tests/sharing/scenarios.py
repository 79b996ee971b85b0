from tests.support import tiny

SHARED = {
    "privacy.secure_aggregation": True,
    "client.steps": 1,
    "client.max_participations": 2,
    "server.cohort": 10,
    "model.warm_start": False,
}
"""Cohorts of 10, of which one may drop out and one may collude."""
GLOBAL = SHARED | {"privacy.protect": ["global"], "client.steps": 3}
HONEST = 8


def shared(overrides=None):
    return tiny(SHARED | (overrides or {}))
