"""The sum of per-record gradients, each clipped: the fast path and the Opacus reference."""
