"""Describe, plan, compare, sweep and audit."""

import fedmeta.protocol  # noqa: F401  (switches Flower's telemetry off before Flower is imported)
