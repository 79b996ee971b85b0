import itertools

import pytest

from fedmeta.masking.shamir import PRIME, combine, new_secret, split


def as_bytes(value):
    return (value % PRIME).to_bytes(32, "little")


@pytest.mark.parametrize("secret", [0, 1234, PRIME - 1])
def test_any_points_of_a_known_polynomial_give_its_constant(secret):
    shares = [as_bytes(secret + 2**250 * x - 94 * x**2) for x in range(1, 7)]
    for positions in itertools.permutations(range(6), 3):
        assert combine({position: shares[position] for position in positions}) == as_bytes(secret)


@pytest.mark.parametrize("threshold", [2, 5, 27])
def test_shares_lie_on_a_fresh_polynomial_of_full_degree(threshold):
    secret = new_secret()
    shares = split(secret, threshold, 53)
    assert not set(shares) & set(split(secret, threshold, 53))
    # A polynomial's differences are a constant other than zero after as many steps as its degree.
    values = [int.from_bytes(value, "little") for value in [secret, *shares]]
    for _ in range(threshold - 1):
        values = [(after - before) % PRIME for before, after in itertools.pairwise(values)]
    assert len(set(values)) == 1
    assert values[0] != 0
