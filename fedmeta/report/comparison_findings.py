"""What a comparison found, for the terminal and the page alike."""

from collections import defaultdict
from collections.abc import Mapping

from fedmeta.privacy.guarantees import Guarantees
from fedmeta.privacy.settings import GuaranteeName
from fedmeta.report.stored import Entry
from fedmeta.report.verdict import OPENINGS, Verdict, judge
from fedmeta.report.wording import TITLES
from fedmeta.scenario.schema import Arm
from fedmeta.tasks.scoreboard import scoreboard


def guarantee_of(arm: Arm, guarantees: Guarantees) -> GuaranteeName:
    """The one that an arm is about. The arm without privacy has none of them."""
    if arm == "shared":
        return "global" if guarantees.own().global_.assumes else "task_global"
    return "task_global" if arm == "none" else arm


def against_the_best_baselines(comparison: Entry, summaries: Mapping[Arm, Entry]) -> dict[Arm, Entry]:
    """An arm may personalize in its own way, and its baselines with it. No arm gets a weaker rival for that."""
    common = {**comparison["baselines"], "scored_clients": comparison["scored_clients"]}
    sources = [common, *summaries.values()]
    board = scoreboard(sources[-1])
    names = common[board.measure]
    best: dict[str, Entry] = {name: max(sources, key=lambda source: board.merit(source, name)) for name in names}
    clients = {name: {each["id"]: each for each in source["scored_clients"]} for name, source in best.items()}

    def merged(own: Entry, rivals: Mapping[str, Entry], measures: list[str]) -> Entry:
        figures = {
            measure: own[measure] | {name: rival.get(measure, {}).get(name) for name, rival in rivals.items()}
            for measure in measures
        }
        return {**own, **figures}

    def restated(summary: Entry) -> Entry:
        entries = [
            merged(each, {name: clients[name].get(each["id"], {}) for name in best}, [board.measure])
            for each in summary["scored_clients"]
        ]
        return {**merged(summary, best, [column.measure for column in board.columns]), "scored_clients": entries}

    return {arm: restated(summary) for arm, summary in summaries.items()}


def verdicts(summaries: Mapping[Arm, Entry], guarantees: Mapping[Arm, Guarantees]) -> list[Verdict]:
    """Those of the private arms, the best first."""
    arms: list[Arm] = [arm for arm in summaries if arm != "none"] or list(summaries)
    board = scoreboard(summaries[arms[0]])
    arms.sort(key=lambda arm: -board.merit(summaries[arm], "personalized"))
    distinct = dict.fromkeys(judge(summaries[arm], guarantees[arm]) for arm in arms)
    return sorted(distinct, key=lambda each: list(OPENINGS).index(each.outcome))


def warnings(summaries: Mapping[Arm, Entry]) -> list[str]:
    """Each once, with its arms unless it is every arm's."""
    titles = defaultdict(list)
    for arm, summary in summaries.items():
        for warning in summary["warnings"]:
            titles[warning].append(TITLES[arm])
    return [each if len(arms) == len(summaries) else f"{', '.join(arms)}: {each}" for each, arms in titles.items()]
