"""The scenario: every setting of a run, validated."""
