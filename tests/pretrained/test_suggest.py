import json
import math
import random
import shutil

import pytest
import torch

import fedmeta
from fedmeta.data.text.splitting import fold, spans_of_words
from fedmeta.errors import InputError
from fedmeta.runs.word_guesses import MOST_PIECES, WordGuesser
from fedmeta.tasks.next_word.whole_words import WordTally
from tests.commands import run_command
from tests.pretrained.bases import task_on, tuning, write_base
from tests.support import contents, run_tiny

HARD = {"evaluation.steps": 60, "evaluation.learning_rate": 300}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, base_of):
    return run_tiny(tmp_path_factory.mktemp("tuned") / "run", tuning(base_of("llama"), tune="all")).folder


def scripted(task, text, *continuations):
    """A model that goes on with the first continuation that fits, and is less sure of each later one."""
    (ids,), asked = task.words.encode([text]), []
    wholes = task.words.encode([text + each for each in continuations])

    def model(tokens):
        asked.append(tokens[0].tolist())
        logits = torch.zeros(1, tokens.shape[1], task.vocabulary)
        for rank, whole in reversed(list(enumerate(wholes))):
            for stop in range(len(ids), len(whole)):
                if [0, *whole[:stop]][-task.window - 1 :] == asked[-1]:
                    logits[0, -1, whole[stop]] = 9 - rank
        return logits

    return WordGuesser(task, model, text, ids), asked


@pytest.mark.parametrize(
    ("text", "continuation", "word", "joins"),
    [
        ("red", " rAVEN cat", "rAVEN", False),
        ("red", " raven, cat", "raven", False),
        ("", "raven cat", "raven", False),
        ("red (", "raven)", "raven", True),
        ("red", " rosé cat", "rosé", False),
        ("我", "很好", "很", True),
    ],
)
def test_a_word_is_completed_up_to_its_end(base, text, continuation, word, joins):
    guess = next(scripted(task_on(base), text, continuation)[0].guesses(1))
    assert (guess.word, guess.joins) == (word, joins)


def test_the_chance_is_the_product_and_the_context_a_window(base):
    task, text = task_on(base), "red cat " * 20 + "runs"
    guesser, asked = scripted(task, text, " raven cat")
    pieces, each = len(task.words.encode([" raven"])[0]), math.exp(9) / (math.exp(9) + task.vocabulary - 1)
    first = next(guesser.guesses(1))
    assert pieces > 1
    assert (first.word, first.chance) == ("raven", pytest.approx(each**pieces, rel=1e-4))
    assert {len(tokens) for tokens in asked} == {task.window + 1}


def test_a_word_that_never_ends_is_cut(base):
    guesser, _ = scripted(task_on(base, window=60), "", "z" * 40)
    assert next(guesser.guesses(1)).word == "z" * MOST_PIECES


@pytest.mark.slow
def test_the_suggestions_are_the_guesses_that_accuracy_counts(folder, base_of):
    draw = random.Random(0)
    lines = [" ".join(draw.choices(["red", "blue", "dog", "raven", "sleeps"], k=2)) for _ in range(40)]
    suggester = fedmeta.Suggester(folder, personalize=lines, overrides=HARD)
    task = task_on(base_of("llama"))
    tally, hits = WordTally(task.spellings), []
    for line in lines[:10]:
        tokens = torch.tensor([0, *task.words.encode([line])[0]])
        with torch.no_grad():
            tally.add(tokens, suggester._personal(tokens[None])[0])
        for start, stop in spans_of_words(line):
            words = [fold(each.word) for each in suggester.suggest(line[:start], 3).personalized]
            hits.append((line[start:stop] in words[:1], line[start:stop] in words))
    counts = tally.counts()
    assert [counts["first_guesses"], counts["first_three_guesses"]] == list(map(sum, zip(*hits, strict=True)))
    assert 0 < counts["first_guesses"] < counts["words"]


@pytest.mark.slow
def test_personalizing_teaches_a_word_of_several_tokens_and_writes_nothing(tmp_path, folder):
    (tmp_path / "mine.txt").write_text("red raven runs\n" * 8)
    before, arguments = contents(folder), ("suggest", folder, "red", "--personalize", "mine.txt")
    changes = ("--set", "evaluation.steps=60", "--set", "evaluation.learning_rate=300")
    found = json.loads(run_command(tmp_path, *arguments, *changes, "--json").out)
    assert found["unit"] == "words"
    assert found["personalized"][0]["word"] == "raven" != found["meta"][0]["word"]
    assert "on 24 words, of which the model can predict 24" in run_command(tmp_path, *arguments).out
    assert contents(folder) == before


def test_the_model_file_alone_personalizes_by_a_pretrained_models_defaults(tmp_path, folder, base_of):
    shutil.copy(folder / "model.safetensors", tmp_path)
    options = {"personalize": ["red raven"] * 9, "base": base_of("llama")}
    spelt_out = {"evaluation.passes": 2, "evaluation.batch_size": 4}
    found = fedmeta.suggest(tmp_path, "red", **options)
    assert found == fedmeta.suggest(tmp_path, "red", **options, overrides=spelt_out)
    assert found.personalized != found.meta


def test_a_base_that_has_moved_is_named_by_an_option(tmp_path):
    run = run_tiny(tmp_path / "run", tuning(write_base(tmp_path / "first")))
    expected = run_command(tmp_path, "suggest", "run", "red")
    (tmp_path / "first").rename(tmp_path / "second")
    lost = run_command(tmp_path, "suggest", "run", "red")
    assert (lost.status, "--base FOLDER" in lost.err) == (2, True)
    assert run_command(tmp_path, "suggest", "run", "red", "--base", "second") == expected
    with pytest.raises(InputError, match="has the digest"):
        fedmeta.suggest(run.folder, "red", base=write_base(tmp_path / "other", seed=1))


def test_text_without_a_word_and_a_rate_that_diverges_are_refused(folder):
    with pytest.raises(InputError, match="holds no word"):
        fedmeta.suggest(folder, "red", personalize=["..."])
    with pytest.raises(InputError, match="personalization diverged"):
        fedmeta.suggest(folder, "red", personalize=["red cat"], overrides={"evaluation.learning_rate": 1e38})
