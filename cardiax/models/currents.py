"""The choice of the recorded current among a model's outputs."""

from cardiax._current_units import parse_current_unit
from cardiax._validation import require_known
from cardiax.errors import InputError
from cardiax.models.model import MEMBRANE_CURRENT, Model

MAX_LISTED_OUTPUTS = 12


def select_current(model: Model, name: str | None) -> str:
    """Return the name of the variable that a voltage clamp records.

    Args:
        model: The model.
        name: The user's choice. None or the voltage selects a cell's total current, or a channel's
            only one.
    """
    if name is not None and name != model.states[0]:
        require_known("state or output", name, model.variables)
        return name
    if MEMBRANE_CURRENT in model.variables:
        return MEMBRANE_CURRENT
    currents = [output for output in model.outputs if parse_current_unit(model.units.get(output))]
    candidates = currents or list(model.outputs)
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise InputError(
            f"{model.name} has no current to compare with a voltage clamp. Use a model in physical "
            "units, or give it one as outputs={'I': lambda y, p: ...}."
        )
    raise InputError(
        f"It is unclear which output of {model.name} is the recorded current: "
        f"{', '.join(candidates[:MAX_LISTED_OUTPUTS])}. Name it with observe= or --observe."
    )
