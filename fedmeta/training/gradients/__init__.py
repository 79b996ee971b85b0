"""The sum of per-record gradients, each clipped: the fast path, the Opacus reference and a plain loop."""
