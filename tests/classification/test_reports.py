"""What the commands print, and what the pages say."""

import json
import re
from collections import Counter

import pytest

import fedmeta
from fedmeta.report.confusion import confusion_of
from fedmeta.report.verdict import Verdict, advice, judge
from fedmeta.scenario.loading import scenario_to_toml
from tests.classification.notes import LABELS, encoding, notes, scenario_on
from tests.commands import run_command
from tests.report.pages import Page

ODD = {"heart": "<script>x", "lung": "[red]:dog:", "skin": "=1+1"}
OF_NEXT_WORDS = re.compile(r"(?i)next.word|perplexity|whole words|never suggest|top-[13]|private_vocabulary ")
ONE_ROUND = {"server.rounds": 1}


def printed(folder, command, rows=None, changes=None, *arguments):
    (folder / "s.toml").write_text(scenario_to_toml(scenario_on(folder, rows, ONE_ROUND | (changes or {}))))
    outcome = run_command(folder, command, "s.toml", *arguments)
    assert outcome.status == 0, outcome.err
    text = " ".join(outcome.out.split())
    assert not OF_NEXT_WORDS.search(text)
    return text


def page_of(folder):
    page = Page(folder)
    assert not OF_NEXT_WORDS.search(page.text.partition("Settings")[0])
    return page


def oddly_labelled(multiple):
    """With several labels, brackets are those of a list."""
    names = ODD | ({"lung": "a[red]:dog:"} if multiple else {})
    rows = [row | {"label": re.sub(r"\w+", lambda it: names[it[0]], row["label"])} for row in notes(multiple=multiple)]
    return rows, {"task.labels": list(names.values()), "task.multiple": multiple}


@pytest.mark.parametrize("multiple", [False, True])
def test_data_counts_each_label_and_every_word(tmp_path, multiple):
    rows, changes = oddly_labelled(multiple)
    changes["task.labels"].append("eye")
    text = printed(tmp_path, "data", rows, changes)
    for label, count in Counter(each for row in rows for each in row["label"].split(";") if each).items():
        assert f"{label} {count} ({count / len(rows):.1%})" in text
    assert "No training client has a text with 1 of task.labels: 'eye'." in text
    assert f"training {sum(len(row['text'].split()) for row in rows):,} 0.0%" in text


def test_data_counts_all_clients_and_the_unknown_words_of_a_second_text(tmp_path, encoder_of):
    rows = [
        {"client": f"site-{row}", "text": "a rash", "label": "skin", "more": "zzz" * (row > 99)} for row in range(150)
    ]
    changes = encoding(encoder_of("bert")) | {"data.pair_column": "more", "data.min_records": 1}
    group = fedmeta.describe_data(scenario_on(tmp_path, rows, changes)).groups["training"]
    assert group.unknown_rate * group.tokens == pytest.approx(50)


def test_warnings_give_advice_that_a_classifier_can_take(tmp_path):
    rows = [row | {"text": row["text"] + " zzz yyy xxx"} for row in notes()]
    text = printed(tmp_path, "plan", rows)
    assert "the model cannot tell those apart" in text
    assert "take an encoder by model.pretrained" in text
    assert "Take a pretrained encoder" in printed(tmp_path, "data", None, {"data.public": None})
    copies = [row | {"text": "a rash", "label": "skin"} for row in rows]
    assert "100% of the held-out texts are not scored" in printed(tmp_path, "plan", copies)


@pytest.mark.slow
@pytest.mark.parametrize("multiple", [False, True])
def test_a_run_shows_the_confusion_and_each_sites_scores_and_its_labels_stay_text(tmp_path, multiple):
    rows, changes = oddly_labelled(multiple)
    terminal = printed(tmp_path, "run", rows, changes, "--out", "out")
    summary, page = json.loads((tmp_path / "out/summary.json").read_text()), page_of(tmp_path / "out")
    before, after = (summary["confusion"][name] for name in ("meta", "personalized"))
    for place, label in enumerate(summary["labels"]):
        expected = [[label, *before[place]], [label, *after[place]]]
        if multiple:
            expected = [[word, *before[place][at], *after[place][at]] for at, word in enumerate(("no", "yes"))]
        for cells in (list(map(str, row)) for row in expected):
            assert cells in page.rows
            assert " ".join(cells) in terminal
        assert label in terminal
        assert label in page.text
    site, names = summary["scored_clients"][2], ("personalized", "meta", "alone", "majority")
    for measure, style in (("accuracy", ".1%"), ("macro_f1", ".3f"), ("auc", ".3f")):
        figures = [format(site[measure][name], style) for name in names]
        assert [site["id"], str(site["scored_words"]), *figures] in page.rows
        assert f"{figures[1]} -> {figures[0]}" in terminal
    assert all("from scratch" in text and "whatever the text" in text for text in (terminal, page.text))
    assert "measured on language models" in page.text

    written = (tmp_path / "out/report.html").read_text()
    assert run_command(tmp_path, "report", "out").status == 0
    assert (tmp_path / "out/report.html").read_text() == written
    for damage in ({"labels": LABELS[:2]}, {"auc": {}}, {"confusion": {"meta": [[1], [1, 2]]}}):
        (tmp_path / "out/summary.json").write_text(json.dumps(summary | damage))
        outcome = run_command(tmp_path, "report", "out")
        assert (outcome.status, "damaged" in outcome.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("command", [["run"], ["compare", "--arm", "none", "--arm", "shared"]], ids=str)
@pytest.mark.parametrize(
    ("public", "rival"), [(None, "each client tunes the pretrained model"), (["site-0"], "after a warm start")]
)
def test_an_encoders_baselines_are_described_as_they_are(tmp_path, encoder_of, command, public, rival):
    changes = encoding(encoder_of("bert")) | {"data.public_clients": public, "model.warm_start": bool(public)}
    terminal = printed(tmp_path, command[0], notes(sites=5, each=40), changes, *command[1:], "--out", "out")
    for text in (terminal, page_of(tmp_path / "out").text):
        assert all(each in text for each in (rival, "logistic regression", "macro F1", "AUC", "tiny-bert"))
        assert "from scratch" not in text


def test_a_run_that_scores_nothing_has_a_page(tmp_path):
    printed(tmp_path, "run", None, {"evaluation.clients": 0}, "--out", "out")
    assert "confused" not in page_of(tmp_path / "out").text


def summary_with(accuracy, **more):
    clients = [{"id": str(each), "scored_words": 1000, "accuracy": accuracy} for each in range(10)]
    return {"task": "classification", "deployed": False, "accuracy": accuracy, "scored_clients": clients, **more}


def test_many_labels_show_the_commonest_and_lose_none_of_their_texts():
    matrix = [[true + (true == given) for given in range(100)] for true in range(100)]
    labels = [f"label {each}" for each in range(100)]
    summary = summary_with({"meta": 0.1, "personalized": None}, labels=labels, multiple=False)
    shown = confusion_of(summary | {"confusion": {"meta": matrix, "personalized": matrix}}, 3, room=20)
    (table,) = shown.tables
    assert table.headings == ["true label", "1", "2", "3", "any other"]
    assert table.rows[2] == ["3: label 99", "99", "99", "100", f"{97 * 99:,}"]
    assert "the commonest 3 of 100 labels" in shown.reading


@pytest.mark.parametrize(("majority", "outcome"), [(0.5, "worth"), (0.9, "unproven"), (0.99, "not_worth")])
def test_a_model_must_beat_the_commonest_label_too(tmp_path, majority, outcome):
    summary = summary_with({"personalized": 0.9, "alone": 0.7, "majority": majority})
    assert judge(summary, fedmeta.plan(scenario_on(tmp_path, None, ONE_ROUND)).guarantees).outcome == outcome


def test_advice_offers_shared_noise_and_no_warm_start_without_public_labels():
    summary = summary_with({"personalized": 0.5, "alone": 0.7})
    text = " ".join(advice(Verdict("not_worth", ""), summary, 'privacy.protect = ["task_global"]'))
    assert "privacy.secure_aggregation" in text
    assert "warm_start" not in text
