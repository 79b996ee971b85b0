"""The exchanges of a round, which end in the sum of its updates."""
