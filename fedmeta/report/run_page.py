"""A run's page."""

from fedmeta.report import parts, training, verdict, wording
from fedmeta.report.gains import client_gains
from fedmeta.report.rendering import render
from fedmeta.report.stored import Entry, StoredRun
from fedmeta.tasks.scoreboard import scoreboard, title_of

_MOST_CLIENT_ROWS = 500
_RIVALS = {"meta": "From personalizing", "public_only": "Over public_only", "alone": "Over training alone"}


def render_run(run: StoredRun) -> str:
    summary, board = run.summary, scoreboard(run.summary)
    curves = {title_of(name): parts.scored_rounds(run, name) for name in ("personalized", "meta")}
    judged = verdict.judge(summary, run.guarantees)
    return render(
        "run.html",
        run=run,
        summary=summary,
        board=board,
        verdict=judged,
        qualifications=[*verdict.advice(judged, summary, run.scenario), *verdict.qualifications(summary)],
        size=training.describe_size(summary),
        progress=training.describe_progress(summary),
        scores=[parts.score_bar(summary, name, parts.gain_cell(summary, name)) for name in board.scored(summary)],
        learning=parts.learning_chart(summary, curves),
        rankings=parts.rankings(summary, {title: client_gains(summary, rival) for rival, title in _RIVALS.items()}),
        client_rows=_client_rows(summary),
        guarantees=wording.guarantee_rows(run.guarantees, summary["record"]),
        limits=wording.limits(run.guarantees),
        budgets=parts.budget_charts(run),
        spending=parts.spending_table(run),
    )


def _client_rows(summary: Entry) -> list[list[str]]:
    """The headings, and then a row a client."""
    board, names = scoreboard(summary), ("personalized", *_RIVALS)
    shown = [name for name in names if name in board.scored(summary)]
    words = [board.unit] if summary["scored_words"] else []
    return [["client", *words, *shown]] + [
        [
            client["id"],
            *(f"{client['scored_words']:,}" for _ in words),
            *(board.columns[0].cell(client, name) for name in shown),
        ]
        for client in summary["scored_clients"][:_MOST_CLIENT_ROWS]
    ]
