"""Rejecting prepared sweeps whose voltage is on another scale than the model's."""

import numpy as np

from cardiax.errors import InputError
from cardiax.models.model import Model
from cardiax.problem.state_range import simulate_response
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.protocols import PulseProtocol

MAX_MAGNITUDE_RATIO = 4.0
"""A tenth of the samples may exceed the larger end of the model's span by this factor."""
MIN_MAGNITUDE_RATIO = 0.05
"""Some sample must reach this fraction of the magnitude of the model's resting voltage."""


def require_model_scale(name: str, sweep: Sweep, model: Model) -> None:
    """Reject a sweep in mV for a model that runs from 0 to 1, and the like.

    Args:
        name: The sweep's name in the message.
        sweep: Samples of the model's voltage, with their protocol.
        model: The model to fit.
    """
    assert sweep.protocol is not None
    rest, peak = model.span
    magnitudes = np.abs(sweep.voltage)
    is_too_large = np.nanquantile(magnitudes, 0.9) > MAX_MAGNITUDE_RATIO * np.abs(model.span).max()
    is_too_small = np.nanmax(magnitudes) < MIN_MAGNITUDE_RATIO * abs(rest)
    is_stimulated = not isinstance(sweep.protocol, PulseProtocol) or sweep.protocol.onsets.size > 0
    if (is_too_large or is_too_small) and is_stimulated and _is_span_accurate(model):
        raise InputError(
            f"{name} runs from {np.nanmin(sweep.voltage):.3g} to {np.nanmax(sweep.voltage):.3g}, "
            f"but the voltage of {model.name} runs from about {rest:g} to {peak:g}. A sweep with a "
            "protocol is fitted as it stands: convert it to the model's scale, or give it as a raw "
            "recording, without a protocol, to fit a gain and an offset."
        )


def _is_span_accurate(model: Model) -> bool:
    # A model that is not a cell's may have left `span` at its default.
    _, voltage = simulate_response(model, model.states[0])
    errors = np.subtract([voltage.min(), voltage.max()], model.span)
    return bool(np.all(np.abs(errors) <= np.ptp(model.span) / 2))
