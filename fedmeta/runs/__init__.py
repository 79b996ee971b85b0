"""Wires one run together, and keeps its folder."""
