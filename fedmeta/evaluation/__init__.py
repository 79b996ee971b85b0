"""Personalization, scores and baselines."""
