"""Tries the way to the coordinator as a SuperNode takes it, since Flower retries without saying what is wrong."""

import ssl
import time
from pathlib import Path
from typing import NoReturn

import httpx

from fedmeta.deploy.site.health import Health

_SECONDS_BETWEEN_PROBES = 10


def keep_probing(address: str, authority: Path, ready_file: Path | None) -> NoReturn:
    health = Health(ready_file)
    while True:
        health.report(obstacle(address, authority))
        time.sleep(_SECONDS_BETWEEN_PROBES)


def obstacle(address: str, authority: Path) -> str | None:
    try:
        response = httpx.get(f"https://{address}/v1/fleet/", verify=ssl.create_default_context(cafile=authority))
    except Exception as error:  # This process holds the site's network, so nothing may end it.
        return (
            f"cannot reach the coordinator at {address} ({type(error).__name__}: {error}). Check the address and "
            f"{authority} and, if this machine has a proxy, HTTPS_PROXY and NO_PROXY in Docker's settings"
        )
    if response.is_server_error:
        return f"the coordinator at {address} answers, but its SuperLink does not (HTTP {response.status_code})"
    return None
