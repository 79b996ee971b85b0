"""Fills in the files that an operator gets. A value always goes in as one quoted string of that file's language."""

import json
import os
from pathlib import Path
from typing import Any

import tomli_w
from jinja2 import Environment, PackageLoader, StrictUndefined

_IMAGE_USER = 10001


def render(template: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader("fedmeta.deploy"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    templates.filters["toml"] = lambda value: tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip()
    templates.filters["compose"] = lambda value: json.dumps(str(value), ensure_ascii=False).replace("$", "$$")
    return templates.get_template(f"{template}.jinja").render(values)


def container_user() -> tuple[int, int]:
    """Containers run as the operator, who owns the folder, and never as root."""
    return (os.getuid(), os.getgid()) if os.getuid() else (_IMAGE_USER, _IMAGE_USER)


def hand_to_containers(folder: Path) -> None:
    if os.getuid() == 0:
        for path in (folder, *folder.rglob("*")):
            os.chown(path, *container_user(), follow_symlinks=False)
