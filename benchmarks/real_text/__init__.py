"""Five real federations under task-global privacy, beside their unigram baselines."""
