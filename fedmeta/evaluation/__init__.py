"""Personalisation, scores and baselines."""
