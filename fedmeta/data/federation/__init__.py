"""A simulation's clients: who is in which group, what is public, and the store of their tokens."""
