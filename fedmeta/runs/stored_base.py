"""Finds the pretrained model that a stored one has tuned. A name in a file makes nothing be downloaded."""

import os
import tomllib
from contextlib import suppress
from pathlib import Path

from fedmeta.errors import InputError
from fedmeta.models.pretrained.families import require_the_extra
from fedmeta.models.pretrained.files import find_base
from fedmeta.models.pretrained.identity import Base
from fedmeta.runs.folder import RunFolder
from fedmeta.scenario.loading import load_scenario

BasePlace = str | os.PathLike[str]
"""A folder, or a name on the hub."""


def base_source(base: Base, run: RunFolder, given: BasePlace | None) -> str:
    require_the_extra()
    if given is not None:
        source = load_scenario(None, {"model.pretrained": given}).model.pretrained
        assert source is not None
        return source
    for source in filter(None, (base.on_the_hub, _folder_of(run))):
        with suppress(InputError):
            if find_base(source, downloads=False).base.digest == base.digest:
                return source
    raise InputError(
        f"this model tunes the pretrained model {base.name!r}, which is not on this machine or has changed. Name it by "
        f"--base {base.on_the_hub or 'FOLDER'} or, from Python, by base="
    )


def _folder_of(run: RunFolder) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        named: str = tomllib.loads(run.scenario.read_text(encoding="utf-8-sig"))["model"]["pretrained"]
        return named if Path(named).is_absolute() else None
    return None
