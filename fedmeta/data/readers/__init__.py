"""One reader a format. Each yields batches of rows as they stand in the file, and `rows.py` checks them."""
