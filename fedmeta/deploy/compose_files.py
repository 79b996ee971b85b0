"""The compose file of a site, and that of a coordinator."""

import posixpath

from fedmeta.deploy.folders import SiteFolder
from fedmeta.deploy.invitation import read_invitation, split_address
from fedmeta.deploy.site.policy import read_policy
from fedmeta.deploy.templating import render
from fedmeta.errors import InputError

_WORKING_FOLDER = "/fedmeta"


def coordinator_compose(address: str, user: tuple[int, int]) -> str:
    return render("coordinator-compose.yml", port=split_address(address)[1], user=user)


def site_compose(folder: SiteFolder, user: tuple[int, int]) -> str:
    data = read_policy(folder.policy).data
    if data.file is None:
        raise InputError(f"data.file is missing from {folder.policy}, and the runner has no other way to its records")
    # Compose takes a relative source from the file's own folder, as a policy does.
    mounts = {name: posixpath.normpath(posixpath.join(_WORKING_FOLDER, name)) for name in (data.tokenizer, data.file)}
    return render("site-compose.yml", address=read_invitation(folder.path).address, mounts=mounts, user=user)
