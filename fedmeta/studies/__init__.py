"""Plan, compare and audit."""
