"""Keeps text as text in a CSV file."""

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def as_cell(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, and an apostrophe stops that."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_STARTS_A_FORMULA) else cell
