"""The templates. Whatever they print is escaped, so users' text stays text."""

import re
from functools import cache, partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_NOT_IN_XML = re.compile(r"[\x00-\x1f\ufffe\uffff]")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.jinja").render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fedmeta.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"thousands": "{:,}".format, "xml_text": partial(_NOT_IN_XML.sub, " ")}
    return environment
