"""Per-record gradients, the private step and optimizers."""
