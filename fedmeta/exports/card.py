"""An export's `README.md`, with the front matter that the Hugging Face hub reads."""

import html
import json
import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedmeta.exports.source import Source
from fedmeta.exports.statement import Statement
from fedmeta.report.wording import describe_data_total, why_not_publishable

# Markup, and what makes a link of a bare address.
_ACTIVE = re.compile(r"[\\`*_\[\]|~#$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)


class _Verbatim(str):
    """Every other value that the template prints is escaped."""


def model_card(source: Source, format: str) -> str:
    templates = Environment(
        loader=PackageLoader("fedmeta.exports"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        finalize=_as_text,
    )
    # A JSON string is one line, and is also a string of YAML and of Python.
    templates.filters["quoted"] = lambda value: _Verbatim(json.dumps(value))
    templates.filters["verbatim"] = _Verbatim
    reasons, words = source.provenance.reasons, source.vocabulary
    return templates.get_template("card.md.jinja").render(
        format=format,
        task=source.task,
        base=source.task.base,
        start_id=words.start_id,
        start_token=words.word(words.start_id),
        warning=reasons and why_not_publishable("This model is", reasons),
        statement=Statement(source.provenance),
        has_earlier_runs=len(source.provenance.ancestors) > 1,
        all_runs=describe_data_total(source.all_runs),
    )


def _as_text(value: object) -> str:
    if isinstance(value, _Verbatim):
        return value
    line = "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in str(value))
    return html.escape(_ACTIVE.sub(r"\\\g<0>", line), quote=False)
