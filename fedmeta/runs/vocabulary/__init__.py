"""A private vocabulary in a run: its part of the budget, and the one draw that it pays for."""
