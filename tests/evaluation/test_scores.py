import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fedmeta.models.settings import ModelSettings
from fedmeta.tasks.next_word.ngrams import Bigram, Unigram
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.task import ScoredClient, added

UNKNOWN, START, A, B, C, PAD = 0, 1, 2, 3, 4, -1
TASK = NextWordTask(model=ModelSettings(), vocabulary=5, window=3, unknown_id=UNKNOWN)
PUBLIC = np.array([[START, A, B, A], [START, A, UNKNOWN, PAD]], np.int32)


def score(chances, windows):
    """The score of a model that always predicts these chances."""
    logits = torch.tensor(chances).log()
    client = ScoredClient(PUBLIC[:0], np.array(windows, np.int32))
    return pooled(TASK.score(lambda tokens: logits.expand(*tokens.shape, -1), client))


def pooled(*counts):
    return SimpleNamespace(words=added(counts)["words"], **TASK.figures(added(counts)))


def test_accuracy_and_perplexity_count_each_word_once():
    scored = score([0.01, 0.24, 0.4, 0.3, 0.05], [[START, A, B, C], [C, A, A, A]])
    assert (scored.accuracy, scored.top3_accuracy) == (4 / 6, 5 / 6)
    assert scored.perplexity == pytest.approx((0.4**4 * 0.3 * 0.05) ** (-1 / 6))


def test_an_unknown_word_is_a_miss_even_when_predicted_and_has_no_perplexity():
    scored = score([0.6, 0.05, 0.2, 0.1, 0.05], [[START, UNKNOWN, UNKNOWN, A]])
    assert (scored.words, scored.accuracy, scored.top3_accuracy) == (3, 0, 1 / 3)
    assert scored.perplexity == pytest.approx(1 / 0.2)


def test_padding_is_not_scored():
    scored = score([0.3, 0.05, 0.5, 0.1, 0.05], [[START, A, PAD, PAD]])
    assert (scored.words, scored.accuracy, scored.perplexity) == (1, 1, pytest.approx(2))


def test_scores_add_by_words_and_not_by_clients():
    assert pooled({"words": 1, "first_guesses": 1}, {"words": 9}).accuracy == 0.1


@pytest.mark.parametrize("counts", [{}, *({"known_words": 1, "loss": each} for each in (1e4, math.inf, math.nan))])
def test_no_words_or_a_diverged_model_give_no_perplexity(counts):
    assert pooled(counts).perplexity is None


def test_the_unigram_adds_one_to_the_counts_of_known_words():
    chances = Unigram(TASK, PUBLIC)(torch.tensor([[START, B]])).softmax(-1)
    torch.testing.assert_close(chances, (torch.tensor([1, 1, 4, 2, 1]) / 9).expand(1, 2, 5))


def test_the_bigram_backs_off_to_the_unigram():
    after_start, after_a, after_unseen = Bigram(TASK, PUBLIC)(torch.tensor([[START, A, C]]))[0].softmax(-1)
    unigram, one = torch.tensor([1, 1, 4, 2, 1]) / 9, torch.eye(5)
    torch.testing.assert_close(after_start, (2 * one[A] + unigram) / 3)
    torch.testing.assert_close(after_a, (one[B] + unigram) / 2)
    torch.testing.assert_close(after_unseen, unigram)
