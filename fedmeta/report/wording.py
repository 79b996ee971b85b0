"""Guarantees and budgets in plain words, for the terminal and the report alike."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import ROUND_CEILING, Context, Decimal
from typing import NamedTuple

from fedmeta.privacy.composition import compose
from fedmeta.privacy.event import Correlation
from fedmeta.privacy.guarantees import (
    STOPPING_CLIENTS,
    Cost,
    DataTotal,
    Guarantee,
    Guarantees,
    PretrainedModel,
    Reason,
    StudyCost,
    Total,
)
from fedmeta.privacy.settings import GuaranteeName
from fedmeta.scenario.schema import Arm

TITLES = {
    "none": "no privacy",
    "task_global": "task-global",
    "local": "local",
    "global": "global",
    "shared": "shared noise",
}
IF_HONEST = "if enough clients are honest"
WORD_COUNTER = "whoever counts the vocabulary's words"
GENERATED = "The data is generated, so these scores say little about real clients."

_PUBLISHABLE = "The noise is secret. Only model.safetensors, privacy.json and any tokenizer.json are publishable."
_UNPROTECTED = {
    "task_global": "Nothing hides a single record from the server.",
    "local": "Nothing hides a client's data as a whole from the server.",
    "global": "Nothing hides a client's data as a whole from whoever sees the models.",
}
_NEIGHBOURS = {
    "record_added_or_removed": "whether any one record ({record}) is there",
    "record_replaced_by_blank": "what any one record ({record}) says, though not how many a client has",
    "client_data_replaced": "all that any one client holds",
    "client_contributes_nothing": "all that any one client contributes",
}
_REASONS: dict[Reason, str] = {
    "seeded": "The noise is seeded, so anyone can redraw it; remove `seed` for secret noise.",
    "no_guarantee": "This run is not private: the model can reveal the records that it was trained on.",
    "public_fraction": (
        "data.public_fraction makes people public whom a hash picked; list those who agreed in data.public_clients, "
        "or give data.public."
    ),
    "unpublishable_weights": "model.weights or model.pretrained come from a model that is not publishable.",
    "unpublishable_tokenizer": "data.tokenizer holds words that are not known to be public.",
    "unknown_origin": (
        "fedmeta wrote the model, its first weights or its tokenizer without saying what they came from; name such a "
        "file inside the whole folder of the run that wrote it."
    ),
    "other_unit": "An earlier run protected other records or clients than this one, so their guarantees do not add.",
    "uncovered_selection": "No guarantee covers the scores by which the sweep chose among its trials.",
    "selecting_data_trains": (
        "It trains on data that has scored an earlier sweep or comparison, or decided an early stop; keep that "
        "study's evaluation.holdout, its settings for clients and records and the order of its rows, and hold out at "
        "least as much. `fedmeta spent` lists the studies."
    ),
}


class GuaranteeRow(NamedTuple):
    name: str
    epsilon: str
    delta: str
    meaning: str


def format_epsilon(epsilon: float | None) -> str:
    """Rounded up, so that no printed epsilon is below the true one."""
    if epsilon is None:
        return "none"
    return f"{Context(prec=4, rounding=ROUND_CEILING).plus(Decimal(repr(epsilon))).normalize():f}"


def format_percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def guarantee_rows(guarantees: Guarantees | Cost, record: str) -> list[GuaranteeRow]:
    """Of one run, or of several together."""
    return [
        GuaranteeRow(
            TITLES[name],
            format_epsilon(guarantee.epsilon),
            "-" if guarantee.delta is None else f"{guarantee.delta:g}",
            _meaning(name, guarantee, record, guarantees.global_),
        )
        for name, guarantee in guarantees.items()
    ]


def _meaning(name: GuaranteeName, guarantee: Guarantee | Total, record: str, global_: Guarantee | Total) -> str:
    if guarantee.epsilon is None and global_.assumes:
        return "No figure is stated. See the global guarantee."
    if guarantee.epsilon is None:
        return f"No guarantee. {_UNPROTECTED[name]}"
    hidden = _NEIGHBOURS[guarantee.neighbours].format(record=record)
    everyone = f"everyone but {WORD_COUNTER}" if guarantee.trusts else "everyone, the server too"
    if isinstance(guarantee, Guarantee) and guarantee.basis == "implied":
        return f"Implied by local privacy: hides from {everyone}, {hidden}."
    if guarantee.assumes:
        condition = f"{IF_HONEST}. If not, {_without_assumption(guarantee)}."
        if name != "global" or (isinstance(guarantee, Guarantee) and guarantee.own is None):
            return f"Hides from {everyone}, {hidden}, {condition}"
        # A total may hold a run whose server added the global noise itself.
        return (
            f"Hides {hidden} from whoever sees the models, {condition} In any run that did not share its noise, the "
            "server is trusted, and cohorts stay secret."
        )
    if isinstance(guarantee, Guarantee) and guarantee.own is None and _correlations(guarantee):
        return f"Hides {hidden} from whoever sees the models. The server is trusted, and cohorts need not be secret."
    if name == "global":
        return f"Hides {hidden} from whoever sees the models. The server is trusted, and cohorts stay secret."
    return f"Hides from {everyone}, {hidden}."


def _correlations(guarantee: Guarantee) -> list[Correlation]:
    return [event.correlation for event in guarantee.events if event.correlation]


def _describe_turns(correlation: Correlation) -> str:
    turns = correlation.turns
    apart = f", at least {turns.min_separation:,} apart" if turns.max_participations > 1 else ""
    pattern = f"A client takes part in at most {counted(turns.max_participations, 'round')}{apart}."
    if not correlation.matrix.decays:
        return pattern
    return (
        f"The global noise is correlated. {pattern} Until the last round, the folder `secret` holds the noise's "
        "state, which is as secret as the data."
    )


def _without_assumption(guarantee: Guarantee | Total) -> str:
    alone = guarantee.epsilon_alone
    return "no guarantee is left" if alone is None else f"epsilon is {format_epsilon(alone)}"


def limits(guarantees: Guarantees) -> list[str]:
    """Whether the model may be published, what the figures count, and what they leave out."""
    if guarantees.publishable:
        lines = [_PUBLISHABLE]
        if guarantees.study is not None:
            lines.append("That holds for private trials: nothing of a trial without privacy is publishable.")
    else:
        lines = [why_not_publishable("The model is", guarantees.reasons)]
    return lines + _scope(guarantees)


def comparison_limits(arms: Mapping[Arm, Guarantees]) -> list[str]:
    """The last arm stands for the private ones, unless what they inherit leaves only some of them publishable."""
    *_, last = arms.values()
    if all(each.reasons == last.reasons for arm, each in arms.items() if arm != "none"):
        return limits(last)
    lines = [
        why_not_publishable(f"The {TITLES[arm]} model is", each.reasons)
        if each.reasons
        else f"For the {TITLES[arm]} model: {_PUBLISHABLE}"
        for arm, each in arms.items()
    ]
    return lines + _scope(last)


def _scope(guarantees: Guarantees) -> list[str]:
    lines = [] if guarantees.record is None else [f"A record is {guarantees.record}."]
    lines += [f"Shared noise assumes this. {each.assumes}" for _, each in guarantees.items() if each.assumes]
    lines += map(_describe_turns, _correlations(guarantees.global_))
    lines += _private_vocabulary(guarantees)
    lines += _inheritance(guarantees)
    if guarantees.pretrained:
        lines.append(describe_pretrained(guarantees.pretrained))
    public = f" ({counted(guarantees.public_clients, 'public client')})" if guarantees.public_clients else ""
    lines.append(
        f"Outside every guarantee: who is on the roster, the public data{public}, and the scores from held-out data."
        + (f" So are {STOPPING_CLIENTS}." if STOPPING_CLIENTS in guarantees.outside_every_guarantee else "")
    )
    if guarantees.study is not None:
        lines.append(describe_study(guarantees.study))
    return lines + describe_data_total(guarantees.all_runs)


def describe_pretrained(model: PretrainedModel) -> str:
    revision = f"revision {model.revision}, " if model.revision else ""
    return (
        f"The pretrained model is {model.name} ({revision}digest {model.digest}). It counts as public, and whatever "
        "it was trained on is outside every guarantee."
    )


def _private_vocabulary(guarantees: Guarantees) -> Iterator[str]:
    parts = {name: each.vocabulary for name, each in guarantees.items() if each.vocabulary}
    if part := next(iter(parts.values()), None):
        costs = " and ".join(f"{TITLES[name]} epsilon {format_epsilon(each.epsilon)}" for name, each in parts.items())
        where = "among all clients" if part.counting == "pooled" else "at one client, which chooses alone"
        yield (
            f"The figures include the private vocabulary, at {costs}, delta {part.delta:g}. To be chosen, a word needs "
            f"at least about {part.passes[-1].threshold:,.0f} {part.unit}s {where}, and more if they hold many words."
        )
    yield from dict.fromkeys(each.trusts for _, each in guarantees.items() if each.trusts)


def why_not_publishable(subject: str, reasons: Sequence[Reason]) -> str:
    return " ".join([f"{subject} NOT publishable.", *(_REASONS[each] for each in reasons)])


def _inheritance(guarantees: Guarantees) -> Iterator[str]:
    if runs := sum(each.trials for each in guarantees.ancestors if not each.is_free):
        yield (
            f"The figures include {counted(runs, 'earlier run')} behind the first weights or the tokenizer. "
            f"This run alone gives {_figures(compose([guarantees.own()]))}."
        )
    if public := max((each.public_clients for each in guarantees.ancestors), default=0):
        yield f"Clients who were public in an earlier run stay outside every guarantee: at least {public:,}."
    for key in guarantees.declared_public:
        yield (
            f"A file given as {key} was not written by fedmeta. Giving it declares it public: whatever it was made "
            "from is outside every guarantee."
        )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _figures(cost: Cost) -> str:
    totals = [
        f"{TITLES[name]}: epsilon {format_epsilon(total.epsilon)}, delta {total.delta:g}"
        + (f" (if too few clients that share noise are honest, {_without_assumption(total)})" if total.assumes else "")
        + (f" (trusting {WORD_COUNTER})" if total.trusts else "")
        for name, total in cost.items()
        if total.epsilon is not None
    ]
    if missing := [TITLES[name] for name, total in cost.items() if total.epsilon is None]:
        totals.append(f"no {' or '.join(missing)} guarantee" if totals else "no guarantee")
    return "; ".join(totals)


def describe_study(cost: StudyCost) -> str:
    if cost.is_free:
        return f"All {cost.trials} trials train and score on public clients alone. No privacy budget is spent."
    return f"All {cost.trials} trials read the same clients. Together they give {_figures(cost)}."


def describe_data_total(total: DataTotal | None) -> list[str]:
    if total is None:
        return []
    lines = ["No run with secret noise has spent a budget on this data."]
    if total.runs:
        lines = [f"The total on this data, over {counted(total.runs, 'run')} with secret noise, is {_figures(total)}."]
    if not total.is_bounded:
        lines.append("A guarantee holds for the total only if every run gives it, for the same records and clients.")
    if total.others:
        lines.append(
            "Seeded or unprotected runs on this data are outside the total, which holds only while they stay secret."
        )
    return lines


def describe_sweep_cost(cost: StudyCost, reasons: Sequence[Reason], all_runs: DataTotal | None) -> str:
    caveat = [why_not_publishable("Their models are", reasons)] if reasons else []
    return " ".join([describe_study(cost), *caveat, *describe_data_total(all_runs)])


def describe_spent(epsilons: Mapping[GuaranteeName, float | None]) -> str:
    """For a round's line. It is given the guarantees to name."""
    spent = ", ".join(f"{TITLES[name]} {format_epsilon(epsilon)}" for name, epsilon in epsilons.items())
    return f"epsilon spent: {spent}" if spent else TITLES["none"]
