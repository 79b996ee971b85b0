"""Noise, mechanisms, accounting and the ledger."""
