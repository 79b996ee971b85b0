"""The arms that the studies share, and the grids that they search."""

from collections.abc import Sequence

from benchmarks.results.tuning import RATE_FACTOR, Arm, Changes

Axis = Sequence[Changes]
DELTA = 1e-3


def rates(*factors: float) -> Axis:
    return [{RATE_FACTOR: factor} for factor in factors]


def personalizations(*recipes: tuple[float, float]) -> Axis:
    return [{"evaluation.passes": passes, "evaluation.learning_rate": rate} for passes, rate in recipes]


def outputs(*counts: int) -> Axis:
    return [{"model.predicted_words": count} for count in counts]


RATES = rates(1, 0.5, 2)
PERSONALIZATIONS = personalizations((8, 0.3), (4, 0.1), (4, 1))
# A locally private meta-model knows little, so it pays to keep it quiet and to personalize for long.
LOCAL_RATES = rates(0.3, 0.03, 1)
LOCAL_PERSONALIZATIONS = personalizations((32, 1), (16, 1), (64, 1))


def unprotected(changes: Changes, *first: Axis) -> Arm:
    return Arm({"privacy.protect": [], **changes}, [*first, RATES, PERSONALIZATIONS])


def converged(*participations: int) -> Arm:
    """It spends on the length of training the trials that the others spend on the rate."""
    lengths = [{"client.max_participations": count} for count in participations]
    return Arm({"privacy.protect": [], **lengths[0]}, [lengths, PERSONALIZATIONS])


def protected(name: str, epsilon: float, changes: Changes, *first: Axis) -> Arm:
    budget = {"privacy.protect": [name], f"privacy.{name}": {"epsilon": epsilon, "delta": DELTA}}
    axes = [LOCAL_RATES, LOCAL_PERSONALIZATIONS] if name == "local" else [RATES, PERSONALIZATIONS]
    return Arm(budget | dict(changes), [*first, *axes])


def public_only(*first: Axis) -> Arm:
    """It has no rate to tune, so it tries more ways to personalize. The one round is only there to make a run."""
    recipes = [*PERSONALIZATIONS, *personalizations((1, 0.1), (16, 0.3))]
    return Arm({"server.rounds": 1, "evaluation.baselines": ["public_only"]}, [*first, recipes], score="public_only")
