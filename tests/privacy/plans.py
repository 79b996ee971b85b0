"""Budgets for tests, calibrated the way a run calibrates them."""

from fedmeta.privacy.budgets import Budgets
from fedmeta.privacy.calibration import Workload, calibrate_client, calibrate_server
from fedmeta.privacy.settings import PrivacySettings

SIZES = {"ann": 64, "bob": 64, "cat": 64, "dan": 64}


def noise(multiplier, delta=1e-3):
    return {"noise_multiplier": multiplier, "delta": delta, "clip": 1.0}


def privacy(**tables):
    tables = {name.rstrip("_"): table for name, table in tables.items()}
    return PrivacySettings.model_validate({"protect": list(tables), **tables})


def budgets(*, sizes=SIZES, participations=2, rounds=4, positions_are_public=False, seeded=False, **tables):
    """Four steps on batches of 16, in cohorts of one: with the default sizes, both rates are a quarter."""
    settings = privacy(**tables)
    workload = Workload(steps=4, batch_size=16, participations=participations)
    return Budgets(
        settings=settings,
        calibrations={client: calibrate_client(settings, workload, size) for client, size in sizes.items()},
        participations=participations,
        rounds=rounds,
        cohorts=calibrate_server(settings.global_, len(sizes), 1, rounds) if "global_" in tables else None,
        positions_are_public=positions_are_public,
        seeded=seeded,
        typical=calibrate_client(settings, workload, 64),
    )
