"""The ServerApp: cohorts, aggregation and checkpoints."""

import fedmeta.protocol  # noqa: F401  (switches Flower's telemetry off before Flower is imported)
