"""Rows of an embedding table or of its gradient, as [records, positions, width] beside their tokens."""

import numpy as np

from fedmeta.kernels.compiling import Doubles, Floats, Integers, kernel, prefer_wide_vectors, routine
from fedmeta.kernels.lanes import FLOATS_PER_LINE, WIDTH, filled, load, multiply_add, prefetch, store

_ROWS_AHEAD = 8


@kernel
def look_up(table: Floats, tokens: Integers) -> Floats:
    rows = np.empty((len(tokens), tokens.shape[1], table.shape[1]), np.float32)
    for record in range(len(tokens)):
        for position, token in enumerate(tokens[record]):
            if not 0 <= token < len(table):
                raise IndexError("a token is outside the table")
            for i in range(0, table.shape[1], WIDTH):
                store(rows, (record, position, i), load(table, (token, i), 0))
    return rows


@kernel
def merge_repeats(tokens: Integers, gradient: Floats) -> Floats:
    rows = np.zeros(gradient.shape, np.float32)
    for record in range(len(tokens)):
        for position in range(tokens.shape[1]):
            first = 0
            while tokens[record, first] != tokens[record, position]:
                first += 1
            for i in range(0, gradient.shape[2], WIDTH):
                merged = load(rows, (record, first, i), 0) + load(gradient, (record, position, i), 0)
                store(rows, (record, first, i), merged)
    return rows


@kernel
def squared_norms(rows: Floats) -> Doubles:
    prefer_wide_vectors()
    result, by_column = np.zeros(len(rows)), np.empty(rows.shape[2])
    for record in range(len(rows)):
        by_column[:] = 0
        for position in range(rows.shape[1]):
            for i in range(rows.shape[2]):
                by_column[i] += np.float64(rows[record, position, i]) * np.float64(rows[record, position, i])
        for square in by_column:
            result[record] += square
    return result


@kernel
def take_rows(table: Floats, tokens: Integers) -> Floats:
    taken = np.empty((len(tokens), table.shape[1]), np.float32)
    for position, token in enumerate(tokens):
        if not 0 <= token < len(table):
            raise IndexError("a row is outside the table")
        _fetch_ahead(table, tokens, position)
        for i in range(0, table.shape[1], WIDTH):
            store(taken, (position, i), load(table, (token, i), 0))
            store(table, (token, i), filled(0))
    return taken


@kernel
def add_rows(table: Floats, tokens: Integers, rows: Floats, factors: Floats) -> None:
    for record in range(len(tokens)):
        for position in range(tokens.shape[1] if factors[record] else 0):
            token = tokens[record, position]
            _fetch_ahead(table, tokens[record], position)
            for i in range(0, table.shape[1], WIDTH):
                row = load(rows, (record, position, i), 0)
                store(table, (token, i), multiply_add(factors[record], row, load(table, (token, i), 0)))


@routine
def _fetch_ahead(table: Floats, tokens: Integers, position: int) -> None:
    """A large table's rows are in no cache, and waiting for them one by one would take most of a sparse step."""
    if position + _ROWS_AHEAD < len(tokens):
        for i in range(0, table.shape[1], FLOATS_PER_LINE):
            prefetch(table, (tokens[position + _ROWS_AHEAD], i))
