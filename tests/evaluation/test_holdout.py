import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fedmeta.runs.preparation import prepare
from tests.support import chatter, own_file, tiny

WORDS = [f"word{letter}" for letter in "abcdefghijk"]


@pytest.fixture
def holdout_of(tmp_path):
    """Every client holds the given one-word records."""

    def build(lines, **evaluation):
        public = own_file(tmp_path / "public.jsonl", {"public": WORDS})["data.source"]
        data = own_file(tmp_path / "rows.jsonl", dict.fromkeys(chatter(), lines))
        data |= {"data.public": public, "data.public_fraction": None, "data.validation_fraction": 0.2}
        return prepare(tiny(data | {"evaluation": {"clients": 2, **evaluation}})).holdout

    return build


def spell(holdout, windows):
    return [holdout.federation.vocabulary.word(token) for token in windows[:, 1]]


def trained_words(holdout):
    return spell(holdout, holdout.training_records(holdout.federation.training[0]).windows)


def test_a_held_out_client_personalizes_on_earlier_records_and_is_scored_on_later_ones(holdout_of):
    holdout = holdout_of(WORDS[:10])
    first, _ = holdout.scored_clients()
    assert (spell(holdout, first.earlier), spell(holdout, first.later)) == (WORDS[:8], WORDS[8:10])


@pytest.mark.parametrize("group", ["test", "validation"])
def test_the_scored_clients_are_those_of_the_chosen_group(group):
    holdout = prepare(tiny({"data.validation_fraction": 0.3, "evaluation": {"group": group, "clients": 99}})).holdout
    for client, scored in zip(getattr(holdout.federation, group), holdout.scored_clients(), strict=True):
        windows = np.concatenate([scored.earlier, scored.later])
        assert np.array_equal(windows, holdout.federation.records(client).windows)


@pytest.mark.parametrize(
    ("group", "sets_aside", "trained", "earlier", "later"),
    [
        ("test", True, WORDS[3:8], WORDS[:8], WORDS[8:]),
        ("validation", True, WORDS[3:8], WORDS[:1], WORDS[1:3]),
        ("test", False, WORDS[:8], WORDS[:8], WORDS[8:]),
        ("validation", False, WORDS[:5], WORDS[:5], WORDS[5:8]),
    ],
)
def test_which_records_train_personalize_and_score(holdout_of, group, sets_aside, trained, earlier, later):
    holdout = replace(holdout_of(WORDS, holdout="records", records=3, group=group), sets_validation_aside=sets_aside)
    scored = holdout.scored_clients()[0]
    assert (trained_words(holdout), spell(holdout, scored.earlier), spell(holdout, scored.later)) == (
        trained,
        earlier,
        later,
    )


@pytest.mark.parametrize("removed", range(len(WORDS)))
def test_holding_records_back_keeps_neighbours_one_record_apart(holdout_of, removed):
    larger, smaller = (
        Counter(trained_words(holdout_of(lines, holdout="records", records=3)))
        for lines in (WORDS, WORDS[:removed] + WORDS[removed + 1 :])
    )
    assert smaller <= larger
    assert larger.total() - smaller.total() == 1


def test_a_person_who_is_blanked_at_a_client_moves_none_of_its_records_into_training(holdout_of, tmp_path):
    public = holdout_of(WORDS).federation.vocabulary
    (tmp_path / "words.json").write_text(public.to_json())
    clients = ("north", "south", "west")
    rows = [{"client": client, "who": f"{client}{word}", "text": word} for client in clients for word in WORDS[:8]]
    everywhere = [{"client": client, "who": "ann", "text": WORDS[-1]} for client in clients]

    def trained(rows):
        (tmp_path / "people.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        data = {"source": str(tmp_path / "people.jsonl"), "tokenizer": str(tmp_path / "words.json")}
        data |= {"clients": None, "records": None, "record_column": "who"}
        data |= {"record_scope": "federation", "max_clients_per_record": 1}
        holdout = prepare(tiny({"data": data, "evaluation": {"holdout": "records", "records": 2}})).holdout
        return Counter(
            (each, word) for each in clients for word in spell(holdout, holdout.training_records(each).windows)
        )

    smaller, larger = trained(rows), trained(rows + everywhere)
    assert smaller <= larger
    assert larger.total() - smaller.total() == 1


@pytest.mark.parametrize("blanked", range(len(WORDS)))
def test_under_a_cap_a_blank_takes_at_most_one_record_out_of_training_and_brings_none_in(holdout_of, blanked):
    whole, with_blank = (
        Counter(trained_words(replace(holdout_of(lines, holdout="records", records=2), max_records=4)))
        for lines in (WORDS, [*WORDS[:blanked], "", *WORDS[blanked + 1 :]])
    )
    assert with_blank <= whole
    assert whole.total() - with_blank.total() == (blanked < 2 + 4)


def test_tuning_never_sees_the_records_of_a_client_that_has_only_test_ones(holdout_of):
    holdout = holdout_of(WORDS[:4], holdout="records", records=1, group="validation")
    holdout = replace(holdout, settings=holdout.settings.model_copy(update={"records": 5}))
    assert spell(holdout, holdout.scored_clients()[0].later) == []


@pytest.mark.parametrize("evaluation", [{}, {"holdout": "records", "records": 2}])
def test_a_copy_of_a_record_that_personalizes_is_not_scored_and_still_trains(holdout_of, evaluation):
    lines = [*WORDS[:4], *WORDS[:4], WORDS[1].upper(), WORDS[9]]
    holdout = holdout_of(lines, **evaluation)
    scored = holdout.scored_clients()[0]
    assert (spell(holdout, scored.earlier), spell(holdout, scored.later)) == (lines[:8], [WORDS[9]])
    assert trained_words(holdout) == [each.lower() for each in (lines[2:8] if evaluation else lines)]


def test_records_of_unknown_words_are_not_taken_for_copies(holdout_of):
    holdout = holdout_of([*WORDS[:7], "zebra", "giraffe", "okapi"])
    assert spell(holdout, holdout.scored_clients()[0].later) == ["[UNK]", "[UNK]"]
