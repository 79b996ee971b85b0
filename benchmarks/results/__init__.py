"""Accuracy under privacy on real text: the tables of docs/results.md."""
