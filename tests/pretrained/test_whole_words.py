"""Word accuracy of a model of pieces, on logits that are written by hand and against a plain greedy decoder."""

import re

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import Texts, tokenize
from fedmeta.tasks.next_word.whole_words import Spellings, WordTally
from fedmeta.tasks.task import ScoredClient
from tests.pretrained.bases import task_on, tiny_tokenizer
from tests.support import chatter

PIECES = ["<s>", " a", "a", " the", " The", "the", " cat", "s", " dog", " run", "ning", ",", " don", "'t", "'", " "]


@pytest.fixture(scope="module")
def spellings():
    tokenizer = Tokenizer(models.WordLevel({piece: token for token, piece in enumerate(PIECES)}, unk_token=None))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Split("|", "removed"), decoders.Fuse()
    tokenizer.add_special_tokens(["<s>"])
    return Spellings(Vocabulary(tokenizer, start_id=0))


def hits(spellings, text, *guesses):
    """`guesses` has the likeliest pieces, in order, after the start and after each piece."""
    tokens, logits = torch.tensor([0, *map(PIECES.index, text.split("|"))]), torch.zeros(len(guesses), len(PIECES))
    for row, likeliest in zip(logits, guesses, strict=True):
        for place, piece in enumerate(likeliest.split("|")):
            row[PIECES.index(piece)] = 9 - place
    tally = WordTally(spellings)
    tally.add(tokens, logits)
    counts = tally.counts()
    return counts["words"], counts["first_guesses"], counts["first_three_guesses"]


@pytest.mark.parametrize(
    ("text", "guesses", "expected"),
    [
        (" the| cat", (" the", " cat", ","), (2, 2, 2)),
        (" the| cat", (" The", ",| cat", ","), (2, 2, 2)),  # Case does not count, and a comma is no guess.
        (" the|,| cat", (" the", " dog", " cat", ","), (2, 2, 2)),  # Nor is it a word.
        (" cat", (" the| The|the| dog| cat", ","), (1, 0, 1)),  # Three spellings of one word are one guess.
        (" cat", (" the| a| dog| cat", ","), (1, 0, 0)),
        (" run|ning", (" run", "ning", ","), (1, 1, 1)),
        (" run|ning", (" run", "s|ning", ","), (1, 0, 0)),  # The model's word is "runs".
        (" cat", (" cat", "s"), (1, 0, 0)),  # And here "cats".
        (" don|'t", (" don", "'t", ","), (1, 1, 1)),
        (" don", (" don", "'t"), (1, 0, 0)),
        (" a| cat", (" dog| run| the", "s| cat", ","), (2, 1, 1)),  # After "a", an "s" begins no word.
    ],
)
def test_a_word_counts_once_and_only_if_it_is_guessed_whole(spellings, text, guesses, expected):
    assert hits(spellings, text, *guesses) == expected


TEXTS = ["The red cat, sleeps!", "don't RUN -- naïve café ☕ 42", "猫が寝る", "...", "green dog sleeps " * 9]


@pytest.mark.parametrize("window", [3, 12])
def test_the_words_are_those_that_the_lstm_is_scored_on(base, window):
    task = task_on(base, window=window)
    windows = tokenize(Texts(TEXTS, [len(TEXTS)]), task.words, window).windows
    counts = task.score(task.build_model(), ScoredClient(windows, windows))
    assert counts["words"] == sum(map(len, Vocabulary.build(TEXTS, 100).encode(TEXTS)))
    assert counts["known_words"] == sum(len(tiny_tokenizer().encode(text).ids) for text in TEXTS)


def test_the_scores_are_those_of_a_plain_greedy_decoder(base, tmp_path):
    tokenizer, texts = tiny_tokenizer(), chatter(1, 40)["user-0"]
    rows = [torch.tensor([0, *tokenizer.encode(text).ids]) for text in texts]
    model = transformers.AutoModelForCausalLM.from_pretrained(base).eval()
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
    for _ in range(40):
        optimizer.zero_grad()
        model(padded.clamp(min=0), labels=padded).loss.backward()
        optimizer.step()
    model.save_pretrained(tmp_path)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    spelled = [tokenizer.decode([token]) for token in range(280)]

    def next_word(ids):
        begins = torch.tensor([bool(re.match(r" \w" if len(ids) > 1 else r" ?\w", each)) for each in spelled])
        word = [int(model(torch.tensor([ids])).logits[0, -1].where(begins, -torch.inf).argmax())]
        while (
            len(word) < 8 and spelled[more := int(model(torch.tensor([ids + word])).logits[0, -1].argmax())].isalnum()
        ):
            word.append(more)
        return tokenizer.decode(word).strip()

    guessed = sum(
        next_word([0, *tokenizer.encode(" ".join(words[:place])).ids]) == word
        for words in map(str.split, texts)
        for place, word in enumerate(words)
    )
    loss = sum(model(row[None], labels=row[None]).loss.item() * (len(row) - 1) for row in rows)
    task = task_on(tmp_path, window=32)
    windows = tokenize(Texts(texts, [len(texts)]), task.words, 32).windows
    counts = task.score(task.build_model(), ScoredClient(windows, windows))
    assert 20 < counts["first_guesses"] == guessed < counts["words"] == 160
    assert counts["loss"] == pytest.approx(loss, rel=1e-4)
