"""The mechanism alone: its thresholds, its sensitivity and its noise."""

import math
import random
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.word_lists import NewWords, merge_lists
from fedmeta.privacy.lifetime import Bound
from fedmeta.privacy.randomness import SeededKeys
from fedmeta.privacy.set_union import WORDS_PER_UNIT, Holdings, SetUnion, threshold_for, word_totals
from fedmeta.privacy.vocabulary import VocabularyNoise
from tests.privacy.reference import gaussian_epsilon, tightly_above

# pipeline-dp 0.3.1: for (epsilon, delta, k), `compute_sigma(epsilon, delta / 2, 1)`, and the deviation and
# the threshold of `create_weighted_gaussian_thresholding(epsilon, delta, k)`.
PIPELINE_DP = [
    (1, 1e-5, 1, 3.884765625, 3.88671875, 18.16831072813155),
    (1, 5e-8, 100, 4.9375, 49.375, 308.0682882475145),
    (2, 5e-8, 100, 2.57421875, 25.7421875, 161.09335597714562),
    (0.3, 1e-6, 10, 13.4921875, 42.69074841227304, 228.40182754982834),
    (8, 1e-9, 100, 0.80517578125, 8.056640625, 55.83754448077761),
]
WORDS = [f"w{index}" for index in range(150)]


@pytest.mark.parametrize(("epsilon", "delta", "words", "sigma", "deviation", "threshold"), PIPELINE_DP)
def test_noise_and_thresholds_agree_with_pipeline_dp(epsilon, delta, words, sigma, deviation, threshold):
    assert VocabularyNoise(Bound(epsilon, delta)).mechanism.deviation == pytest.approx(sigma, rel=1e-3)
    # It allows for a weight of 1 on each of the k words, which have 1 / sqrt(k).
    assert threshold_for(deviation, delta / 2, words) == pytest.approx(threshold - 1 + words**-0.5, rel=1e-8)


@pytest.mark.parametrize("deviation", [0.02, 0.5, 5, 50])
def test_the_words_of_one_unit_pass_with_the_stated_chance_and_no_more(deviation):
    def worst(each):
        sizes = range(1, WORDS_PER_UNIT + 1)
        return max(-math.expm1(t * stats.norm.logcdf(each.threshold, t**-0.5, each.deviation)) for t in sizes)

    assert sum(map(worst, SetUnion(deviation, 1e-8).passes)) == pytest.approx(1e-8, rel=1e-6, abs=0)


def test_a_person_at_several_clients_passes_within_the_stated_chance():
    passes = SetUnion(5, 1e-8, reach=3).passes
    for words, weight in ((1, 3), (100, 0.3), (300, 0.1)):
        assert sum(words * stats.norm.sf(each.threshold, weight, each.deviation) for each in passes) <= 1e-8


@pytest.mark.parametrize(
    ("protect", "spread", "name", "sensitivity"),
    [
        (("task_global",), 1, "task_global", 1),
        (("task_global",), 3, "task_global", 3),
        (("global",), 3, "global", 1),
        (("task_global", "global"), 2, "task_global", 2 * math.sqrt(2)),
        (("task_global", "global"), 1, "global", 1),
    ],
)
def test_the_passes_together_cost_the_stated_epsilon(protect, spread, name, sensitivity):
    noise = VocabularyNoise(Bound(1.0, 1e-6), protect, "pooled", spread)
    merged = sum(each.deviation**-2 for each in noise.mechanism.passes) ** -0.5
    assert noise.part(name).epsilon == tightly_above(gaussian_epsilon(merged / sensitivity, 5e-7))
    assert noise.part(name).epsilon <= 1


def totals(clients, closed, without_largest_client):
    holdings = Holdings.of(clients)
    is_open = np.array([word not in closed for word in holdings.spellings])
    found = word_totals(holdings, is_open, without_largest_client=without_largest_client)
    return np.array([dict(zip(holdings.spellings, found, strict=True)).get(word, 0) for word in WORDS])


@pytest.mark.parametrize("without_largest_client", [False, True])
def test_one_more_unit_raises_the_totals_by_a_norm_of_at_most_1(without_largest_client):
    draw, norms = random.Random(0), []
    for _ in range(60):
        clients = [[draw.sample(WORDS, draw.choice([1, 3, 140])) for _ in range(draw.randrange(4))] for _ in range(4)]
        closed, added = set(draw.sample(WORDS, 20)), draw.sample(WORDS, draw.choice([1, 4, 150]))
        before = totals([*clients, [["w0"]]], closed, without_largest_client)
        clients[0].insert(0, added)
        change = totals([*clients, [["w0"]]], closed, without_largest_client) - before
        kept = [word for word in added if word not in closed][:WORDS_PER_UNIT]
        assert all(
            0 <= moved <= (word in kept and len(kept) ** -0.5) for word, moved in zip(WORDS, change, strict=True)
        )
        norms.append(np.linalg.norm(change))
    assert 0.99 < max(norms) <= 1


def test_words_pass_as_often_as_the_stated_noise_lets_them():
    mechanism, words = SetUnion(1.0, 1e-3), [f"w{index}" for index in range(20_000)]
    holdings = Holdings.of([[[word] for word in words for _ in range(3)]])
    found = len(mechanism.choose(holdings, SeededKeys(0).stream(), without_largest_client=False))

    def is_likely(scale):
        # The grid moves each threshold up to the next edge of a cell.
        edges = [
            (math.ceil(each.threshold / grid - 0.5) + 0.5) * grid for each, grid in zip(passes, grids, strict=True)
        ]
        stays = math.prod(
            stats.norm.cdf(edge, 3, scale * each.deviation) for edge, each in zip(edges, passes, strict=True)
        )
        return stats.binomtest(found, len(words), 1 - stays).pvalue > 1e-3

    passes, grids = mechanism.passes, (1 / 8, 1 / 16)
    assert [is_likely(scale) for scale in (0.95, 1, 1.05)] == [False, True, False]


def test_the_order_comes_from_the_noised_totals():
    holdings = Holdings.of([[["often"]] * 401 + [["less"]] * 400 + [["least"]] * 200])
    draws = (
        SetUnion(3, 1e-6).choose(holdings, SeededKeys(seed).stream(), without_largest_client=False)
        for seed in range(40)
    )
    assert set(map(tuple, draws)) == {("often", "less", "least"), ("less", "often", "least")}


def test_a_word_of_one_client_has_no_chance_however_often_it_is_typed():
    holdings = Holdings.of([[["secret"]] * 1000 + [["ours"]] * 1000, [["ours"]] * 1000, [["secret"]]])
    choices = {
        leaves_out: SetUnion(3, 1e-6).choose(holdings, SeededKeys(0).stream(), without_largest_client=leaves_out)
        for leaves_out in (False, True)
    }
    assert choices == {False: ["ours", "secret"], True: ["ours"]}


def test_no_text_at_all_gives_no_words():
    assert SetUnion(3, 1e-6).choose(Holdings.of([[], [[]]]), SeededKeys(0).stream(), without_largest_client=True) == []


def test_a_unit_lists_each_new_word_once_with_its_commonest_first():
    new = NewWords(Vocabulary.from_words(["the"]))
    assert new.of(["The cat, the DOG", f"dog 👍 猫 {'x' * 41}"]) == ["dog", "cat", "👍", "猫"]


def test_merging_keeps_words_that_two_clients_name_however_often_one_does():
    lists = [["b", "a", "mine", "mine", "[UNK]"], ["a", "c", "b", "[UNK]"], ["c", "a"]]
    assert merge_lists(lists, 2) == ["a", "c", "b"]
    assert Counter(merge_lists(lists, 1)) == Counter(["a", "b", "c", "mine"])
