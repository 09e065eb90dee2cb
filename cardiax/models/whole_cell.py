"""Converting a membrane model into a whole-cell model, whose current is in pA."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from cardiax.models.model import Model, Names

HOLDING_TIME_MS = 200.0
"""A sweep starts after this long at its first current."""
NOMINAL_AREA_UM2 = 10_000.0
CURRENT_DENSITY_FACTOR = 100
"""1 pA/um^2 in uA/cm^2."""


@cache
def to_whole_cell(model: Model) -> Model:
    """Add the membrane `area` in um^2 as a parameter, and take the current in pA.

    Args:
        model: A model whose current is in uA/cm^2.
    """
    whole_cell_model = replace(
        model,
        field=_convert_current_unit(model.field),
        linearised=model.linearised and _convert_current_unit(model.linearised),
        params={**model.params, "area": NOMINAL_AREA_UM2},
        priors={**model.priors, "area": {"log_normal": [math.log(NOMINAL_AREA_UM2), 1.0]}},
        stimulus=model.stimulus * NOMINAL_AREA_UM2 / CURRENT_DENSITY_FACTOR,
        units={**model.units, "area": "um^2", "current": "pA"},
    )
    return whole_cell_model.made_from(model.source and {**model.source, "whole_cell": True})


def _convert_current_unit(function: Callable[..., Any]) -> Callable[..., Any]:
    def call_with_current_density(y: Names, p: Names, current: Any, **switches: Any) -> Any:
        return function(y, p, CURRENT_DENSITY_FACTOR * current / p.area, **switches)

    return call_with_current_density
