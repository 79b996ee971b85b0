"""Words pydantic's findings for users: the key, its value and what is allowed."""

from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fedmeta.scenario.schema import Scenario

_REQUIREMENTS = {
    "greater_than": "above {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "less_than": "below {lt:g}",
    "less_than_equal": "at most {le:g}",
    "literal_error": "{expected}",
    "finite_number": "a finite number",
    "float_type": "a number",
    "int_type": "a whole number",
    "string_type": "text in quotes",
    "tuple_type": 'a list, such as ["a", "b"]',
    "model_type": "a table",
    "dict_type": "a table",
}


def explain(error: ValidationError) -> str:
    return "\n".join(_explain_one(finding) for finding in error.errors())


def scenario_keys(model: type[BaseModel] = Scenario, prefix: str = "") -> list[str]:
    """Every dotted key, tables included."""
    keys = []
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        keys.append(key)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                keys += scenario_keys(kind, f"{key}.")
    return keys


def _explain_one(finding: ErrorDetails) -> str:
    key = ".".join(part for part in finding["loc"] if isinstance(part, str) and part != "[key]")
    context: dict[str, Any] = finding.get("ctx", {})
    if finding["type"] == "extra_forbidden":
        return f"{key} is not a scenario key{_suggestion(key)}"
    if finding["type"] == "value_error":
        reason = str(context["error"])
        return reason if key in reason else f"{key}: {reason}"
    if requirement := _REQUIREMENTS.get(finding["type"]):
        return f"{key} is {finding['input']!r}; it must be {requirement.format(**context)}"
    return f"{key} is {finding['input']!r}: {finding['msg']}"


def _suggestion(key: str) -> str:
    known = scenario_keys()
    table, _, name = key.rpartition(".")
    siblings = {each.rpartition(".")[2]: each for each in known if each.rpartition(".")[0] == table}
    misspelt = [siblings[near] for near in get_close_matches(name.lower(), siblings, n=1, cutoff=0.7)]
    misplaced = [each for each in known if each.rpartition(".")[2] == name]
    if candidates := misplaced or misspelt:
        return f"; did you mean {' or '.join(candidates)}?"
    return f"; the keys there are {', '.join(siblings)}"
