"""Turns a new folder into what the first release made, whose keys cannot be kept in a repository."""

import shutil
from pathlib import Path

from fedmeta.deploy.folders import SiteFolder


def as_first_released(path):
    site = SiteFolder(path)
    kind = "site" if site.policy.exists() else "coordinator"
    site.compose.write_bytes((Path(__file__).with_name("first_release") / f"{kind}-compose.yml").read_bytes())
    site.runner_secret.unlink(missing_ok=True)
    shutil.rmtree(site.masking_secret.parent, ignore_errors=True)
    for folder in (path, site.models, site.ledger.parent):
        if folder.exists():
            folder.chmod(0o755)
