"""Runs the audit of each mechanism that is on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, computed_field

from fedmeta.errors import InputError
from fedmeta.kernels.threads import one_thread
from fedmeta.privacy.settings import GuaranteeName
from fedmeta.runs.observer import Observer
from fedmeta.runs.preparation import Preparation, prepare
from fedmeta.scenario.loading import ScenarioSource, load_scenario
from fedmeta.studies.auditing.bounds import CONFIDENCE, Attack, Worlds, advantage, choose_attack, score_attack
from fedmeta.studies.auditing.client_games import LocalGame, TaskGlobalGame
from fedmeta.studies.auditing.game import Contest, Game
from fedmeta.studies.auditing.pretrained import describe_miniature, mixed_records, with_miniature, with_reachable_clip
from fedmeta.studies.auditing.server_game import GlobalGame
from fedmeta.studies.auditing.sharing import contest_on_the_sum
from fedmeta.studies.auditing.turns_game import contest_on_turns

_GAMES: dict[GuaranteeName, Callable[[Preparation], Game]] = {
    "task_global": TaskGlobalGame,
    "local": LocalGame,
    "global": GlobalGame,
}
_FEWEST_TRIALS = 50
_METHOD = (
    "The trials run the real client and server code on generated canaries, with the scenario's own noise, "
    "clip and sampling rate. {model} Each trial has fresh noise. "
    "The attacker sees each release's size and its low bits. Separate trials chose the attack and its threshold."
)
_SHRUNK = "They use a built-in model shrunk to a few hundred parameters."


class MechanismAudit(BaseModel):
    claimed_epsilon: float
    delta: float
    lower_bound: float
    assumptions: list[str]
    """What `lower_bound` rests on. A mechanism that keeps its claim passes whether or not they hold."""
    assumption_free_lower_bound: float
    false_alarms: float
    detections: float
    """With `false_alarms`, the attack's rates, each at the limit of confidence that understates it."""
    trials: int
    """In each of the two worlds."""
    threshold_trials: int
    faults: list[str] = []
    """What direct checks of shared noise or of packed records found. Any fails the audit, whatever the bound."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.lower_bound <= self.claimed_epsilon and not self.faults


class Audit(BaseModel):
    version: Literal[1] = 1
    confidence: float = CONFIDENCE
    method: str = _METHOD.format(model=_SHRUNK)
    mechanisms: dict[GuaranteeName, MechanismAudit]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return all(each.passed for each in self.mechanisms.values())


def audit(
    scenario: ScenarioSource = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    trials: int | None = None,
    observer: Observer | None = None,
) -> Audit:
    """A 95% lower bound on the epsilon of each mechanism that is on, beside its claim.

    The scenario's data gives only the roster: no record of it is trained on. `trials` is the number in each
    of the two worlds; left out, enough for 5,000 releases, or 2,000 sums with shared noise, or 2,000
    short runs where clients take turns.
    """
    observer = observer or Observer()
    if trials is not None and trials < _FEWEST_TRIALS:
        raise InputError(f"--trials is {trials}; it must be at least {_FEWEST_TRIALS}")
    preparation = prepare(scenario := load_scenario(scenario, overrides))
    claimed = [name for name, guarantee in preparation.guarantees.own().items() if guarantee.basis == "mechanism"]
    if not claimed:
        raise InputError("the scenario claims no guarantee, so there is nothing to audit; see privacy.protect")
    with one_thread():
        model = _SHRUNK
        if preparation.plan.task.base:
            preparation, lowered = with_reachable_clip(scenario, preparation)
            preparation, model = with_miniature(preparation), describe_miniature(preparation) + lowered
        mechanisms = {name: _audit_one(preparation, name, trials, observer) for name in claimed}
    return Audit(method=_METHOD.format(model=model), mechanisms=mechanisms)


def _audit_one(preparation: Preparation, name: GuaranteeName, trials: int | None, observer: Observer) -> MechanismAudit:
    guarantee = preparation.budgets.of_training.guarantees()[name]
    assert guarantee.epsilon is not None
    assert guarantee.delta is not None
    if name == preparation.scenario.privacy.shared:
        contest = contest_on_the_sum(preparation, min(guarantee.events))
    elif name == "global" and preparation.budgets.turns:
        contest = contest_on_turns(preparation)
    else:
        contest = Contest([_GAMES[name](preparation)])
    trials = trials or contest.releases // contest.games[0].played.compositions
    threshold_trials = max(_FEWEST_TRIALS, trials // 8)
    observer.working(f"Auditing {name} with {2 * (trials + len(contest.games) * threshold_trials):,} trials")
    game, attack = _choose(contest.games, range(trials, trials + threshold_trials), guarantee.delta)
    bounds = score_attack(attack, _play(game, range(trials)), game.played, game.claimed, guarantee.delta)
    mixing = mixed_records(preparation) if name == "task_global" and preparation.plan.task.base else ()
    return MechanismAudit(
        claimed_epsilon=guarantee.epsilon,
        delta=guarantee.delta,
        lower_bound=bounds.fitted,
        assumptions=[*_assumptions(game), *contest.assumptions],
        assumption_free_lower_bound=bounds.assumption_free,
        false_alarms=bounds.false_alarms,
        detections=bounds.detections,
        trials=trials,
        threshold_trials=threshold_trials,
        faults=[*contest.faults, *mixing],
    )


def _play(game: Game, numbers: range) -> Worlds:
    return Worlds([game.play(2 * n, False) for n in numbers], [game.play(2 * n + 1, True) for n in numbers])


def _choose(games: Sequence[Game], numbers: range, delta: float) -> tuple[Game, Attack]:
    pilots = [_play(game, numbers) for game in games]
    attacks = [choose_attack(worlds, game.played, delta) for game, worlds in zip(games, pilots, strict=True)]
    best = max(range(len(games)), key=lambda index: advantage(attacks[index], pilots[index]))
    return games[best], attacks[best]


def _assumptions(game: Game) -> Iterator[str]:
    sampled = "" if game.played.sample_rate == 1 else f", sampled at rate {game.played.sample_rate:.3g}"
    yield (
        f"The trade-off between false alarms and detections has the shape of a Gaussian mechanism's{sampled}, "
        "so that one measured point gives the noise multiplier, and so epsilon at delta."
    )
    if game.played.compositions != game.claimed.compositions:
        yield f"All {game.claimed.compositions:,} releases leak like the {game.played.compositions} that were run."
