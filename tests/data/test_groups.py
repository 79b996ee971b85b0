import hashlib

from fedmeta.data.federation.groups import split_roster

ROSTER = [f"client {index}" for index in range(1000)]


def position(client):
    return int(hashlib.sha256(client.encode()).hexdigest(), 16) / 2**256


def test_groups_are_stretches_of_the_hash_line_in_order():
    def between(low, high):
        return tuple(client for client in sorted(ROSTER, key=position) if low <= position(client) < high)

    groups = split_roster(ROSTER, public=0.2, validation=0.05, test=0.1)
    assert groups.test == between(0, 0.1)
    assert groups.validation == between(0.1, 0.15)
    assert groups.training == between(0.15, 0.8)
    assert groups.public == between(0.8, 1)


def test_groups_stay_disjoint_when_fractions_overlap():
    groups = split_roster(ROSTER, public=0.1, validation=0.05, test=0.9)
    assert sorted(client for group in groups for client in group) == sorted(ROSTER)


def test_a_group_does_not_depend_on_other_clients():
    whole = split_roster(ROSTER, public=0.2, validation=0.05, test=0.1)
    part = split_roster(ROSTER[::-3], public=0.2, validation=0.05, test=0.1)
    for large, small in zip(whole, part, strict=True):
        assert set(small) == set(large) & set(ROSTER[::-3])


def test_the_ends_do_not_move_with_other_fractions():
    groups = split_roster(ROSTER, public=0.2, validation=0.05, test=0.1)
    assert split_roster(ROSTER, public=0, validation=0.3, test=0.1).test == groups.test
    assert split_roster(ROSTER, public=0.2, validation=0, test=0).public == groups.public
