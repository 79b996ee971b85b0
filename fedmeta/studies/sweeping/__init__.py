"""`fedmeta sweep`: many runs over a grid, scored on validation data, and what they cost together."""
