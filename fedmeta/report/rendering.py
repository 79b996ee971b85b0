"""The templates. Whatever they print is escaped, so users' text stays text."""

import re
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_NOT_IN_XML = re.compile(r"[\x00-\x1f\ufffe\uffff]")
_TEMPLATES = Environment(
    loader=PackageLoader("fedmeta.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"thousands": "{:,}".format, "xml_text": partial(_NOT_IN_XML.sub, " ")}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.jinja").render(values)
