"""A real federation: a coordinator, and sites that do not have to trust it."""

import fedmeta.protocol  # noqa: F401  (switches Flower's telemetry off before Flower is imported)
