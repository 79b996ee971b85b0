"""How budgets follow the data: through the files that a run starts from, and from one run to the next."""
