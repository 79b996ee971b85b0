"""The audit of global noise for clients that take turns. The attacker sees the model after each round."""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import toeplitz

from fedmeta.privacy.correlated import CorrelatedGaussian
from fedmeta.privacy.toeplitz import Turns, worst_shifts
from fedmeta.runs.preparation import Preparation
from fedmeta.studies.auditing.game import MOST_RELEASES, Contest, View, beyond_pure_noise
from fedmeta.studies.auditing.server_game import CanaryServer

_LONGEST_SEPARATION = 2
_TRIALS = 2_000


def contest_on_turns(preparation: Preparation) -> Contest:
    game = TurnsGame(preparation)
    turns, planned = game.mechanism.turns, preparation.budgets.turns
    shorter = (
        f"The planned run leaks like the {turns.rounds} rounds that were run, with {turns.max_participations} of the "
        f"canary's turns {turns.min_separation} apart, and with noise sized anew for the same epsilon."
    )
    return Contest([game], _TRIALS, [] if turns == planned else [shorter])


class TurnsGame:
    """The worst client: it sends the same huge update first, and then as often as the sampler lets it."""

    def __init__(self, preparation: Preparation) -> None:
        budgets, planned = preparation.budgets, preparation.budgets.cohorts
        assert isinstance(planned, CorrelatedGaussian)
        rounds, separation = min(budgets.rounds, MOST_RELEASES), min(planned.turns.min_separation, _LONGEST_SEPARATION)
        turns = Turns(rounds, min(planned.turns.max_participations, math.ceil(rounds / separation)), separation)
        self.claimed, short = planned.event(budgets.rounds), replace(planned, turns=turns)
        self.mechanism = replace(short, noise_multiplier=self.claimed.noise_multiplier * short.run_sensitivity(rounds))
        self.played = self.mechanism.event(rounds)
        self._server = CanaryServer(preparation, self.mechanism, rounds, alternates=False)
        # The best test: apply the matrix, whose rows have independent noise, and weigh each by the canary's shift.
        shifts = worst_shifts(planned.matrix, turns)
        self._weights = shifts @ np.tril(toeplitz(planned.matrix.coefficients(rounds))) / (shifts @ shifts)

    def play(self, trial: int, present: bool) -> View:
        mechanism, along, off_grid = self.mechanism, [], []
        for release in self._server.releases(trial, present):
            along.append(release.along[0])
            off_grid.append(beyond_pure_noise(release.move, mechanism.deviation, 1 / mechanism.divisor))
        return View([float(self._weights @ along)], along + off_grid)
