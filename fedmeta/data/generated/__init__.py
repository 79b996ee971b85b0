"""Federations that are made on demand: an invented language, and convex problems."""
