"""From each record's norms to its scale factors, by the plain rule or by a plug-in's."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from torch import nn

from fedmeta.kernels.compiling import Doubles, Floats
from fedmeta.plugin_names import PluginError, blaming
from fedmeta.privacy.mechanisms import clip_factors
from fedmeta.training.flat import layer_of
from fedmeta.training.plugins.finding import Plugin

# Below this a record is blank, and only the bound on rounding keeps its norm above zero.
_SMALLEST_NORM = 1e-12
# Keeps a scaled activation within float32.
_LARGEST_FACTOR = 1e18
_TRIAL_NORMS = (0.001, 0.1, 0.5, 3.0, 1000.0)


def reraise(error: Exception) -> None:
    raise error


@dataclass(frozen=True)
class ClippingRule:
    """`plugin(norms, clip, **options)` takes one record's norms by layer, and returns a factor or one a layer."""

    name: str
    plugin: Plugin
    options: Mapping[str, Any]
    on_failure: Callable[[Exception], None] = reraise

    def requested_factors(self, norms: dict[str, float], clip: float) -> list[float]:
        """One factor a layer. A record that the rule fails on contributes nothing, so a failure reveals nothing."""
        if not _SMALLEST_NORM < math.hypot(*norms.values()) < math.inf:
            return [0.0] * len(norms)
        try:
            return self._ask(norms, clip)
        except PluginError as error:
            self.on_failure(error)
            return [0.0] * len(norms)

    def try_out(self, module: nn.Module) -> None:
        """Refuse a rule that fails on every made-up record for the model's layers, or that remembers records.

        No copy resets a closure, a global or a class attribute, so memory there has to be seen in the answers.
        """
        layers = [layer_of(name) for name, each in module.named_parameters() if each.requires_grad]
        records = [dict.fromkeys(layers, norm) for norm in _TRIAL_NORMS]
        failures: list[Exception] = []
        rule = replace(self, on_failure=failures.append)
        first = [rule.requested_factors(record, 1.0) for record in records]
        if len(failures) == len(records):
            raise failures[0]
        if first[::-1] != [rule.requested_factors(record, 1.0) for record in records[::-1]]:
            raise PluginError(
                f"the clipping rule {self.name!r} gives the same record different factors; "
                "they may depend on nothing but that record's norms, the clip and the options"
            )

    def _ask(self, norms: dict[str, float], clip: float) -> list[float]:
        with blaming(f"clipping rule {self.name!r}"):
            # A copy for each record: a rule that remembered one record would let it move the others.
            rule, options = deepcopy((self.plugin, self.options))
            answer = rule(dict(norms), clip, **options)
            factors = [float(answer[layer] if isinstance(answer, Mapping) else answer) for layer in norms]
            if not all(0 <= factor < math.inf for factor in factors):
                raise ValueError("a factor is negative or not finite")
        return [min(factor, _LARGEST_FACTOR) for factor in factors]


def layer_factors(squared_norms: Mapping[str, Doubles], clip: float, rule: ClippingRule | None) -> dict[str, Floats]:
    """By layer, the factors that leave each record's whole gradient within `clip`, whatever the rule requests."""
    with np.errstate(all="ignore"):
        if rule is None:
            return dict.fromkeys(squared_norms, clip_factors(np.sqrt(reduce(np.add, squared_norms.values())), clip))
        norms = np.sqrt(np.stack(list(squared_norms.values()), axis=1))
    records = (dict(zip(squared_norms, by_layer, strict=True)) for by_layer in norms.tolist())
    requested = np.array([rule.requested_factors(record, clip) for record in records])
    with np.errstate(all="ignore"):
        factors = (requested * clip_factors(np.linalg.norm(requested * norms, axis=1), clip)[:, None]).astype(
            np.float32
        )
    factors[~(factors >= np.finfo(np.float32).tiny)] = 0
    return dict(zip(squared_norms, factors.T.copy(), strict=True))
