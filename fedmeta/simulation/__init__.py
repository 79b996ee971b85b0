"""Flower's Grid on a pool of Ray actors, or in process."""

import fedmeta.protocol  # noqa: F401  (switches Flower's telemetry off before Flower is imported)
