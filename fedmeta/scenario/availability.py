"""The `[availability]` table."""

from pydantic import Field

from fedmeta.settings import Settings


class AvailabilitySettings(Settings):
    """Drawn afresh for each client and round. These change what is learnt, and never a guarantee."""

    online: float = Field(1.0, gt=0, le=1)
    """The chance that a simulated client can be reached in a round. A client that cannot be reached spends no
    budget."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The chance that a chosen client's update never arrives. Its budget stays spent, and its update counts as zero."""
