import json

import pytest
import torch

import fedmeta
from fedmeta.runs.preparation import prepare
from tests.lineage.people import TWO_TRIALS, messages, published
from tests.support import own_file, run_tiny, tiny, weights_of

RECORDS = {"evaluation.holdout": "records", "evaluation.records": 2, "evaluation.clients": 20}


def with_other(positions, texts):
    others = messages(seed=9, records=12)
    return {
        client: [others[client][i] if i in positions else line for i, line in enumerate(lines)]
        for client, lines in texts.items()
    }


@pytest.mark.parametrize("study", ["sweep", "compare"])
@pytest.mark.slow
def test_given_the_model_a_score_depends_on_validation_records_alone(tmp_path, private, study):
    still = private | RECORDS | {"seed": 0, "server.learning_rate": 1e-30, "sweep": TWO_TRIALS}

    def score(name, positions):
        own_file(tmp_path / "chat.jsonl", with_other(positions, messages()))
        if study == "sweep":
            return fedmeta.sweep(tiny(still), out=tmp_path / name).trials[0].loss
        return (
            fedmeta.compare(tiny(still), out=tmp_path / name, arms="local")
            .arms["local"]
            .metrics["loss"]["personalized"]
        )

    assert score("training and test", range(2, 8)) == score("same", []) != score("personalizing", [0])


@pytest.mark.parametrize("records", [8, 12])
@pytest.mark.slow
def test_the_records_that_score_a_sweep_do_not_train_the_next_run_even_if_the_data_grows(tmp_path, private, records):
    settings, texts = private | RECORDS | {"seed": 0}, messages(records=12)
    own_file(tmp_path / "chat.jsonl", {client: lines[:8] for client, lines in texts.items()})
    preparation = prepare(tiny(settings | {"evaluation.group": "validation"}))
    client = preparation.holdout.scored_clients()[0]
    read = {window.tobytes() for window in (*client.earlier, *client.later)}
    scoring = [
        i for i, window in enumerate(preparation.federation.records(client.id).windows) if window.tobytes() in read
    ]

    def model(name, positions):
        own_file(tmp_path / "chat.jsonl", {id_: lines[:records] for id_, lines in with_other(positions, texts).items()})
        return weights_of(run_tiny(tmp_path / name, settings).model)

    assert len(scoring) == 2
    assert torch.equal(model("same", []), model("scoring", scoring))
    assert not torch.equal(model("again", []), model("training", [3]))


def test_a_grid_cannot_move_validation_clients_into_training(tmp_path, private):
    with pytest.raises(fedmeta.InputError, match="would train another"):
        fedmeta.sweep(tiny(private | {"sweep.grid": {"data.validation_fraction": [0.2, 0.4]}}), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("tuned", "safe", "unsafe"),
    [
        ({}, {"data.validation_fraction": 0.0, "data.test_fraction": 0.4}, {"data.validation_fraction": 0.1}),
        ({}, {}, RECORDS),
        (RECORDS, RECORDS | {"evaluation.records": 3}, RECORDS | {"evaluation.records": 1}),
        (RECORDS, RECORDS, {}),
    ],
)
@pytest.mark.slow
def test_a_run_that_holds_out_less_than_an_earlier_sweep_is_not_publishable(tmp_path, private, tuned, safe, unsafe):
    sweep = fedmeta.sweep(tiny(private | tuned | {"sweep": TWO_TRIALS}), out=tmp_path / "sweep")
    assert published(sweep.trials[0].folder)["publishable"]
    assert fedmeta.plan(tiny(private | safe)).guarantees.publishable
    assert published(run_tiny(tmp_path / "run", private | unsafe).folder)["reasons"] == ["selecting_data_trains"]


def test_a_comparisons_test_clients_may_not_train_later(tmp_path, private):
    fedmeta.compare(tiny(private), out=tmp_path / "arms", arms=["task_global", "local"])
    assert fedmeta.plan(tiny(private | {"data.validation_fraction": 0.0})).guarantees.publishable
    assert not fedmeta.plan(tiny(private | RECORDS)).guarantees.publishable


def test_a_winner_picked_among_unprotected_trials_is_not_publishable(tmp_path, private):
    sweep = fedmeta.sweep(tiny(private | {"sweep.grid": {"privacy.protect": [["local"], []]}}), out=tmp_path / "out")
    assert published(sweep.trials[0].folder)["reasons"] == ["uncovered_selection"]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def dated_rows(days):
    texts = messages(records=12)
    return [
        {"client": client, "room": client.upper()[::-1], "day": day, "week": day // 2, "text": lines[day]}
        for day in days
        for client, lines in texts.items()
    ]


@pytest.mark.parametrize(
    ("tuned", "changed"),
    [
        ({}, {"data.merge_alike_clients": True}),
        ({}, {"data.client_column": "room"}),
        (RECORDS | {"data.record_column": "week", "data.record_scope": "client"}, RECORDS),
    ],
)
def test_the_same_share_of_other_clients_or_records_is_not_what_was_scored(tmp_path, private, tuned, changed):
    write_rows(tmp_path / "chat.jsonl", dated_rows(range(12)))
    fedmeta.sweep(tiny(private | tuned | {"sweep": TWO_TRIALS}), out=tmp_path / "sweep")
    assert fedmeta.plan(tiny(private | tuned)).guarantees.publishable
    assert fedmeta.plan(tiny(private | changed)).guarantees.reasons == ("selecting_data_trains",)


def test_scored_records_that_a_new_export_moves_into_training_are_noticed(tmp_path, private):
    def reasons(days, changes=()):
        write_rows(tmp_path / "chat.jsonl", dated_rows(days))
        return fedmeta.plan(tiny(private | RECORDS | dict(changes))).guarantees.reasons

    write_rows(tmp_path / "chat.jsonl", dated_rows(range(3, 11)))
    fedmeta.sweep(tiny(private | RECORDS | {"sweep": TWO_TRIALS}), out=tmp_path / "sweep")
    appended, oldest_deleted, new_first = range(3, 12), range(4, 12), [11, *range(3, 11)]
    assert reasons(appended) == reasons(oldest_deleted) == ()
    assert reasons(new_first, {"data.time_column": "day"}) == reasons(new_first, {"evaluation.records": 3}) == ()
    assert reasons(new_first) == reasons(range(11), {"data.time_column": "day"}) == ("selecting_data_trains",)
