"""Tiny runs with correlated noise, and the matrix written out in full."""

import numpy as np

CORRELATED = {
    "privacy.protect": ["global"],
    "privacy.global.noise": "correlated",
    "client.max_participations": None,
    "server.rounds": 8,
    "server.cohort": 6,
}
DECAYS = [0.9999999999921251, 0.9944453083640997, 0.8985923474607591, 0.4912001418098778]
SCALES = [0.0070314825502323835, 0.10613806907600574, 0.1898159060327625, 0.1966594748073734]


def dense(rounds, decays=DECAYS, scales=SCALES):
    matrix = np.eye(rounds)
    for row in range(rounds):
        for column in range(row):
            matrix[row, column] = sum(s * d ** (row - column - 1) for d, s in zip(decays, scales, strict=True))
    return matrix


def rounds_by_client(cohorts):
    """`cohorts` has one for each round, from the first."""
    found = {}
    for round_, cohort in enumerate(cohorts, start=1):
        for client in cohort:
            found.setdefault(client, []).append(round_)
    return found
