"""Exponentials of lanes, exact to float32."""

import math

from fedmeta.kernels.compiling import routine
from fedmeta.kernels.lanes import Lanes, low_bits_as_exponent, where_below

_LOG2_HIGH, _LOG2_LOW = 0.693359375, math.log(2) - 0.693359375
_LARGEST_EXPONENT = 80.0
# Adding this rounds to a whole number and puts its exponent in the low bits, without a conversion that NaN would upset.
_ROUNDER = 1.5 * 2**23 + 127


@routine
def _exponential(x: Lanes) -> tuple[Lanes, Lanes]:
    """e^x as `power * (1 + rest)`, for x within 80 of zero."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    doublings = rounded - _ROUNDER
    r = x - doublings * _LOG2_HIGH - doublings * _LOG2_LOW
    rest = r + r * r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))))
    return low_bits_as_exponent(rounded), rest


@routine
def _held(x: Lanes) -> Lanes:
    """A NaN stays one."""
    x = where_below(x, -_LARGEST_EXPONENT, -_LARGEST_EXPONENT, x)
    return where_below(_LARGEST_EXPONENT, x, _LARGEST_EXPONENT, x)


@routine
def exp(x: Lanes) -> Lanes:
    """For x within 80 of zero."""
    power, rest = _exponential(x)
    return power + power * rest


@routine
def sigmoid(x: Lanes) -> Lanes:
    return 1 / (1 + exp(_held(0 - x)))


@routine
def tanh(x: Lanes) -> Lanes:
    power, rest = _exponential(_held(x + x))
    above_one = (power - 1) + power * rest
    return above_one / (above_one + 2)
