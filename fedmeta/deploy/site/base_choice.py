"""The pretrained model that a site's operator names. Only here does a site ask the hub, and never for a plan's name."""

import os
from typing import NamedTuple

from fedmeta.deploy.base_copies import copy_base, identity_of, place_of_copy
from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.site.policy import read_policy
from fedmeta.deploy.templating import render
from fedmeta.errors import InputError
from fedmeta.models.pretrained.files import BaseFiles, find_base
from fedmeta.models.pretrained.identity import Base
from fedmeta.scenario.loading import load_scenario


class ChosenBase(NamedTuple):
    name: str
    files: BaseFiles

    @property
    def policy_table(self) -> str:
        place = place_of_copy(identity_of(self.files))
        return render("pretrained.toml", name=self.name, digest=self.files.base.digest, folder=place)


def choose_base(source: str, name: str | None) -> ChosenBase:
    """`source` is a folder or a name on the hub, as `model.pretrained` is."""
    located = load_scenario(None, {"model.pretrained": source}).model.pretrained
    assert located is not None
    files = find_base(located)
    _ = files.skeleton  # It refuses a model that is too large for this machine.
    return ChosenBase(name or str(identity_of(files).name), files)


def base_for(invited: Base | None, source: str | None, name: str | None) -> ChosenBase | None:
    """Raises `InputError` unless the operator has named the very model that the invitation does."""
    if invited is None:
        if source is not None or name is not None:
            raise InputError("the invitation's study tunes no pretrained model, so leave --pretrained out")
        return None
    if source is None:
        raise InputError(
            f"the study tunes the pretrained model {invited.name!r}, which a site never takes from the coordinator. "
            "If you trust it, give its folder or its name on the hub by --pretrained"
        )
    chosen = choose_base(source, name)
    if (digest := chosen.files.base.digest) != invited.digest:
        revision = f", at the revision {invited.revision}," if invited.revision else ""
        raise InputError(
            f"{source} has the digest {digest}, and the study's {invited.name!r}{revision} has {invited.digest}"
        )
    if chosen.name != invited.name:
        raise InputError(
            f"the study calls this model {invited.name!r}, and here it is {chosen.name!r}. If the study's name is "
            "right, give it by --pretrained-name"
        )
    return chosen


def add_base(site: SiteFolder, source: str, name: str | None) -> str:
    """Copies it into the site's folder. Returns the table that would allow it."""
    read_policy(site.policy)
    chosen = choose_base(source, name)
    copy = site.path / copy_base(chosen.files, site.path)
    if os.getuid() == 0:  # The containers run as the folder's owner.
        owner = site.path.stat()
        for path in (copy.parent, copy, *copy.iterdir()):
            os.chown(path, owner.st_uid, owner.st_gid)
    return chosen.policy_table
