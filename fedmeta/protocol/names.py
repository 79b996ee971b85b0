"""The names of studies and sites. They cross between machines, and become folders and lines of logs there."""

import re

from fedmeta.errors import InputError

NAME_PATTERN = r"^[a-z0-9][a-z0-9_-]{0,62}$"


def checked_name(name: str, of: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(
            f"{name!r} cannot name a {of}: use up to 63 lower-case letters, digits, - and _, "
            "starting with a letter or digit"
        )
    return name
