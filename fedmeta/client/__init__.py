"""The ClientApp."""

import fedmeta.protocol  # noqa: F401  (switches Flower's telemetry off before Flower is imported)
