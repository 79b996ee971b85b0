"""Learning problems. Each owns its columns, encoding, loss, scores, baselines and made-up records."""
