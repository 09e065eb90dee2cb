"""The pulse's strength and duration as parameters, which can be fitted and can differ by draw."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from cardiax.models.model import Model, Names, Values

PULSE_SCALE = "pulse_scale"
"""The name of the parameter that multiplies the stimulus current."""
PULSE_DURATION = "pulse_duration"
"""The name of the parameter that replaces the duration of each pulse in ms, at constant charge."""
SOLVED_PULSE_DURATION = "solved pulse duration"
"""Its name in a paced model. It is no identifier, so it differs from the model's own names."""


def select_paced_model(model: Model, values: Values) -> tuple[Model, Values]:
    """Return the model to simulate a fit's values with, and those of them that it takes.

    Args:
        model: The fitted model. It gains a parameter for `PULSE_SCALE` and for `PULSE_DURATION`,
            if `values` has those.
        values: Its parameters, and any others of the fit.
    """
    if PULSE_SCALE in values and PULSE_SCALE not in model.params:
        model = _add_pulse_scale(model)
    if PULSE_DURATION in values and PULSE_DURATION not in model.params:
        model = _add_pulse_duration(model)
        values = {**values, SOLVED_PULSE_DURATION: values[PULSE_DURATION]}
    return model, {name: values[name] for name in model.params}


@lru_cache(maxsize=64)  # Compiled code is cached by the identity of the model.
def _add_pulse_scale(model: Model) -> Model:
    def compute_derivatives(y: Names, p: Names, current: Any, **switches: Any) -> Values:
        return model.field(y, p, getattr(p, PULSE_SCALE) * current, **switches)

    return replace(model, field=compute_derivatives, params={**model.params, PULSE_SCALE: 1.0})


@lru_cache(maxsize=64)
def _add_pulse_duration(model: Model) -> Model:
    return replace(model, params={**model.params, SOLVED_PULSE_DURATION: model.stimulus_duration})
