import math
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmeta.privacy.event import Event
from fedmeta.privacy.mechanisms import AdaptiveClip, CohortGaussian, LocalGaussian, SampledGaussian, clip_update
from fedmeta.privacy.randomness import SeededKeys
from tests.privacy.reference import assert_deviation

SAMPLED = SampledGaussian(rate=0.25, divisor=8, clip=0.5, noise_multiplier=3.0)
LOCAL = LocalGaussian(clip=0.5, noise_multiplier=3.0)
ADAPTIVE = CohortGaussian(0.25, 8, 0.5, 3.0, AdaptiveClip(quantile=0.3, vote_deviation=2.0))


def released(mechanism, values):
    values = values.clone()
    mechanism.release(values, SeededKeys(0).stream())
    return values


@pytest.mark.parametrize("mechanism", [SAMPLED, LOCAL, ADAPTIVE])
def test_a_mechanism_cannot_be_changed_after_it_is_accounted(mechanism):
    with pytest.raises(FrozenInstanceError):
        mechanism.noise_multiplier = 0.0


@pytest.mark.parametrize("mechanism", [SAMPLED, replace(ADAPTIVE, adaptive=None)])
def test_a_sum_gets_the_noise_of_its_event_before_it_is_divided(mechanism):
    assert mechanism.event(7) == Event(3.0, 0.25, 7)
    assert_deviation(released(mechanism, torch.full((50_000,), 16.0)) - 2, 3.0 * 0.5 / 8)


def test_local_noise_is_for_twice_the_clip():
    assert LOCAL.event(7) == Event(3.0, 1.0, 7)
    assert_deviation(released(LOCAL, torch.zeros(50_000)), 3.0 * 2 * 0.5)


def test_a_local_update_is_clipped_before_its_noise():
    quiet = replace(LOCAL, noise_multiplier=0.01)
    signal = released(quiet, torch.tensor([30.0, -40.0])) - released(quiet, torch.zeros(2))
    assert signal.tolist() == pytest.approx([0.3, -0.4], abs=quiet.deviation / 16)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_local_update_that_is_not_finite_looks_like_zero(bad):
    assert torch.equal(released(LOCAL, torch.tensor([0.1, bad, 0.2])), released(LOCAL, torch.zeros(3)))


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.floats(width=32), min_size=1, max_size=20), st.floats(1e-9, 1e9))
@pytest.mark.slow
def test_any_clipped_update_is_within_the_clip(values, clip):
    update = torch.tensor(values)
    clip_update(update, clip)
    assert math.hypot(*update.tolist()) <= clip


@pytest.mark.parametrize(("values", "whole"), [([0.0, 0.0], True), ([0.25, -0.5], True), ([3.0, 4.0], False)])
def test_only_an_update_beyond_the_clip_is_changed(values, whole):
    update = torch.tensor(values)
    assert clip_update(update, 1.0) == whole
    assert (update.tolist() == values) == whole


def test_votes_and_updates_are_one_event():
    # A vote moves the tally by a half, so a deviation of 2 is a multiplier of 4.
    assert ADAPTIVE.event(7) == Event(pytest.approx(1 / math.hypot(1 / 3, 1 / 4)), 0.25, 7)


def test_the_clip_follows_votes_that_carry_the_accounted_noise():
    stream = SeededKeys(0).stream()
    clips = np.array([ADAPTIVE.adapted(3.0, stream).clip for _ in range(12_000)])
    share_whole = 0.3 - np.log(clips / 0.5) / 0.2
    assert_deviation((share_whole - 0.5) * 8 - 3.0, 2.0)


@pytest.mark.parametrize("votes", [-4.0, 4.0])
def test_one_sided_votes_leave_a_usable_clip_and_the_same_event(votes):
    mechanism, stream = ADAPTIVE, SeededKeys(0).stream()
    for _ in range(2000):
        mechanism = mechanism.adapted(votes, stream)
    assert 1e-10 < mechanism.clip < 1e10
    assert mechanism.event(7) == ADAPTIVE.event(7)
    assert_deviation(released(mechanism, torch.zeros(50_000)), 3.0 * mechanism.clip / 8)
