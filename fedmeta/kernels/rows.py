"""Gradients of an embedding table, as [records, positions, width] beside the tokens that they belong to."""

import numpy as np

from fedmeta.kernels.compiling import Doubles, Floats, Integers, kernel
from fedmeta.kernels.lanes import WIDTH, load, multiply_add, store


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
def add_rows(table: Floats, tokens: Integers, rows: Floats, factors: Floats) -> None:
    for record in range(len(tokens)):
        for position in range(tokens.shape[1] if factors[record] else 0):
            token = tokens[record, position]
            for i in range(0, table.shape[1], WIDTH):
                row = load(rows, (record, position, i), 0)
                store(table, (token, i), multiply_add(factors[record], row, load(table, (token, i), 0)))
