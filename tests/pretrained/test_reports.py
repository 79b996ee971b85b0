"""What the commands print, and what the pages say."""

import json
import re
import shutil

import pytest
import transformers

import fedmeta
from fedmeta.models.pretrained.files import find_base
from fedmeta.report.verdict import Verdict, advice, judge
from fedmeta.scenario.loading import scenario_to_toml
from tests.commands import run_command
from tests.pretrained.bases import tuning
from tests.report.pages import Page
from tests.support import chatter, own_file, run_tiny, tiny

NAME = "<b>[red]:smile:"
SCORED = {"evaluation.clients": 2, "evaluation.baselines": ["public_only", "alone"], "data.validation_fraction": 0.2}
BY_WORDS = "Accuracy is by whole words, the same words as for the LSTM. Loss and perplexity are by the pretrained"
BASELINE = "the pretrained model with the same personalization"
OF_OTHER_MODELS = re.compile("scratch|public text|Say what is public|vocabulary|Opacus|smaller model")


@pytest.fixture
def odd_base(tmp_path, base):
    return str(shutil.copytree(base, tmp_path / NAME))


def printed(folder, command, changes, *arguments):
    """On a user's file, of which nothing is public."""
    own = own_file(folder / "chat.jsonl", chatter(20, 8)) | {"data.public_fraction": None}
    (folder / "s.toml").write_text(scenario_to_toml(tiny(own | SCORED | changes)))
    outcome = run_command(folder, command, "s.toml", *arguments)
    assert outcome.status == 0, outcome.err
    return " ".join(outcome.out.split())


def statement(base):
    digest = find_base(base).base.digest
    return f"is {NAME} (digest {digest}). It counts as public, and whatever it was trained on is outside every"


def size(base):
    frozen = transformers.AutoModelForCausalLM.from_pretrained(base).num_parameters()
    return f"2,304 trained parameters beside the pretrained model's {frozen:,}"


def test_plan_names_the_model_and_gives_advice_that_fits(tmp_path, odd_base):
    text = printed(tmp_path, "plan", tuning(odd_base))
    assert statement(odd_base) in text
    assert size(odd_base) in text
    assert "fewer trained parameters" in text
    assert not OF_OTHER_MODELS.search(text)


def test_data_counts_the_models_tokens_and_asks_for_no_public_text(tmp_path, odd_base):
    text = printed(tmp_path, "data", tuning(odd_base))
    assert f"Tokens, with a vocabulary of 280 from {NAME}" in text
    assert "Warning" not in text


@pytest.mark.slow
@pytest.mark.parametrize("command", [["run"], ["compare", "--arm", "none", "--arm", "task_global"]], ids=str)
def test_the_terminal_and_the_page_say_what_was_tuned_and_how_it_was_scored(tmp_path, odd_base, command):
    terminal = printed(tmp_path, command[0], tuning(odd_base), *command[1:], "--out", "out")
    sentences = (statement(odd_base), size(odd_base), BY_WORDS, BASELINE, "perplexity")
    shutil.rmtree(odd_base)
    assert run_command(tmp_path, "report", "out").status == 0
    for text in (terminal, Page(tmp_path / "out").text.partition("version = 1")[0]):
        assert [each for each in sentences if each not in text] == []
        assert not OF_OTHER_MODELS.search(text)


@pytest.mark.slow
def test_a_sweep_and_its_trials_name_the_model(tmp_path, odd_base):
    terminal = printed(tmp_path, "sweep", tuning(odd_base) | {"sweep.grid": {"model.rank": [1, 2]}}, "--out", "out")
    for text in (
        terminal,
        Page(tmp_path / "out").text,
        Page(fedmeta.write_report(tmp_path / "out/trials/0001").parent).text,
    ):
        assert statement(odd_base) in text
        assert BY_WORDS in text
    assert [each["name"] for each in json.loads((tmp_path / "out/sweep.json").read_text())["pretrained"]] == [NAME]


def test_the_baseline_is_said_to_start_warm_where_public_text_is_named(tmp_path, base):
    run = run_tiny(tmp_path / "run", tuning(base) | SCORED | own_file(tmp_path / "chat.jsonl", chatter(20, 8)))
    assert "the pretrained model after a warm start on the public text, and with the same" in Page(run.folder).text


def test_neither_a_verdict_nor_its_advice_asks_for_public_text(tmp_path, base):
    run = run_tiny(tmp_path / "run", tuning(base) | SCORED | {"evaluation.baselines": []})
    assert judge(run.metrics, run.guarantees).reason.endswith("needs a place in evaluation.baselines.")
    lines = advice(Verdict("not_worth", ""), run.metrics, (run.folder / "scenario.toml").read_text())
    assert "secure_aggregation" in lines[0]
    assert not OF_OTHER_MODELS.search(" ".join(lines))
