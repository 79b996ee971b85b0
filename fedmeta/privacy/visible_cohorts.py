"""Global privacy when outsiders can tell who was in a cohort."""

from dataclasses import dataclass, replace

from fedmeta.privacy.event import Event
from fedmeta.privacy.mechanisms import CohortGaussian


@dataclass(frozen=True)
class VisibleCohortGaussian(CohortGaussian):
    """Cohorts are still drawn at `rate`, but a sample that is no secret amplifies nothing."""

    def event(self, releases: int) -> Event:
        return replace(super().event(releases), sample_rate=1.0)
