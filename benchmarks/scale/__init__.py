"""Time and memory as the roster, the cohort and the rounds grow: `python -m benchmarks.scale`."""
