"""Writes a trained model for other tools, with a card that states its guarantee."""
