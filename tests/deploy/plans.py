"""Plans and policies to try on a site."""

import json
from copy import deepcopy
from functools import reduce


def with_changes(table, changes):
    """`changes` has dotted keys."""
    table = deepcopy(table)
    for key, value in changes.items():
        *tables, name = key.split(".")
        reduce(dict.__getitem__, tables, table)[name] = deepcopy(value)
    return table


def shorten_personalization(site):
    """At the lowest priority, the default eight passes would wait long for the other tests."""
    with site.policy.open("a") as policy:
        policy.write("passes = 1\n")


def changed(plan, changes):
    """A plan's JSON, whether or not the changes leave it valid."""
    return json.dumps(with_changes(json.loads(plan.model_dump_json()), changes))
