"""The address at which the sites reach a coordinator."""

import re

from fedmeta.errors import InputError

_ADDRESS = re.compile(r"(?P<host>[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\]):(?P<port>[0-9]{1,5})")


def split_address(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if match is None or not 0 < int(match["port"]) < 2**16:
        raise InputError(f"the address is {address!r}; it must be HOST:PORT, such as fedmeta.example.org:8443")
    return match["host"].strip("[]"), int(match["port"])
