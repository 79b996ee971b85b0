"""Fills in the files that an operator gets. A value always goes in as one quoted string of that file's language."""

import json
from typing import Any

import tomli_w
from jinja2 import Environment, PackageLoader, StrictUndefined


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
