"""The ring's numbers against scipy, and its geometry against plain loops."""

import math

import numpy as np
import pytest
from scipy.stats import binom, hypergeom

from fedmeta.masking.graph import Graph, is_recoverable
from fedmeta.masking.ring import FOOLED_HOLDER, SPOILED_ROUND, choose_ring
from fedmeta.privacy.tolerance import GRAPH_FAILURE, Tolerance
from tests.masking.rounds import DRAW


def chances(n, d, c, reach, fooled):
    """The least safe stretch bound and threshold for a reach, and the chance that drop-outs then spoil a round."""
    holders = 2 * reach + 1
    cut = math.comb(n, 2) * hypergeom.sf(np.arange(reach + 1), n, c, reach) ** 2
    colluding, thresholds = np.arange(holders), np.arange(holders + 2)[:, None]
    leak = n * binom.sf(thresholds - colluding - 1, holders, fooled) @ hypergeom.pmf(colluding, n - 1, c, holders - 1)
    bound, threshold = (np.flatnonzero(chance <= GRAPH_FAILURE / 2)[0] for chance in (cut, leak))
    spoiled = hypergeom.cdf(bound, n, n - d, reach) + hypergeom.cdf(threshold - 1, n, n - d, holders)
    return bound, threshold, n * spoiled


@pytest.mark.parametrize(("n", "d", "c"), [(30, 3, 1), (100, 0, 0), (100, 20, 0), (500, 50, 50), (2000, 100, 600)])
def test_the_ring_is_the_sparsest_that_meets_both_bounds(n, d, c):
    ring = choose_ring(Tolerance(cohort=n, dropouts=d, colluders=c))
    sampled = ring.sampled_signatures
    fooled, with_one_fewer = (hypergeom.pmf(size, n - d, (n + c) // 2, size) for size in (sampled, sampled - 1))
    assert fooled <= FOOLED_HOLDER < with_one_fewer
    bound, threshold, spoiled = chances(n, d, c, ring.reach, fooled)
    assert (ring.stretch_colluders, ring.threshold) == (bound, threshold)
    assert spoiled <= SPOILED_ROUND < chances(n, d, c, ring.reach - 1, fooled)[2]


def test_a_small_cohort_gets_the_complete_graph_even_with_a_draw():
    graph = Graph(Tolerance(cohort=5, dropouts=1, colluders=1), list("edcba"), DRAW)
    assert (graph.ring, graph.threshold, graph.neighbours(2)) == (None, 4, [0, 1, 3, 4])


def test_the_draw_orders_the_ring_and_the_order_of_the_names_does_not():
    tolerance, names = Tolerance(cohort=100, dropouts=10, colluders=10), [str(index) for index in range(100)]
    graph = Graph(tolerance, names, DRAW)
    assert graph.holders(0) == Graph(tolerance, names[::-1], DRAW).holders(0)
    assert set(graph.holders(0)) != set(Graph(tolerance, names, DRAW[::-1]).holders(0))
    for client in range(100):
        assert len(set(graph.neighbours(client))) == 2 * graph.ring.reach
        assert all(client in graph.neighbours(other) for other in graph.neighbours(client))


def test_stretches_and_shares_are_counted_as_a_loop_counts_them():
    tolerance, names = Tolerance(cohort=60, dropouts=12, colluders=3), [f"{index:02}" for index in range(60)]
    graph, generator, outcomes = Graph(tolerance, names, DRAW), np.random.default_rng(0), set()
    reach = graph.ring.reach
    for _ in range(100):
        owners, present = generator.random(60) < 0.1, generator.random(60) < generator.uniform(0.3, 0.9)
        counts = [present[graph.holders(client)[:reach]].sum() for client in range(60)]
        connected = min(counts) > graph.ring.stretch_colluders
        enough = all(len(graph.holders(owner, present)) >= graph.threshold for owner in np.flatnonzero(owners))
        assert (graph.is_connected(present), graph.has_enough_shares(owners, present)) == (connected, enough)
        outcomes.add((connected, enough))
    assert {(True, True), (False, True), (False, False)} <= outcomes
    survivors = set(names) - {names[client] for client in graph.holders(0)[: reach - graph.ring.stretch_colluders]}
    assert len(survivors) >= tolerance.survivors
    assert not is_recoverable(tolerance, names, DRAW, [names, survivors, survivors, survivors])
