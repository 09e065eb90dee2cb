"""Driving a paced model with the current that a sweep holds."""

import math
from dataclasses import replace

import jax
import numpy as np

from cardiax.models.model import Model
from cardiax.problem.recorded_current import Onsets, estimate_capacitance, measure_background
from cardiax.problem.trial import Trial
from cardiax.recordings.detection.pulses import measure_pulse
from cardiax.recordings.detection.rhythm import MAX_LATENCY_MS, match_stimuli
from cardiax.recordings.detection.stimulation import is_crosstalk
from cardiax.recordings.formats.options import format_option
from cardiax.recordings.sweep import Sweep
from cardiax.recordings.units import CURRENT_DENSITY_UNITS, normalize_unit
from cardiax.simulation.protocols import Pulse, Stimuli
from cardiax.simulation.simulate import simulate

OWN_PULSE_NOTE = "the model was paced by its own pulse, and was not driven by the recorded current."
MIN_RESPONSE_FRACTION = 0.6
"""A cell fires if its voltage covers this fraction of the model's span."""


def apply_recorded_pulse(
    trial: Trial, sweep: Sweep, current_unit: str | None, model: Model
) -> tuple[Trial, str]:
    """Give a trial the pulse that evoked its fitted beats, if the sweep's current has one.

    If its unit converts to the model's, the current between the pulses drives the model too.

    Args:
        trial: The trial of a raw, paced sweep.
        sweep: That sweep, which has a current.
        current_unit: The unit of that current, if it is known.
        model: The model to fit.

    Returns:
        The trial, and a note on the pulse that it has.
    """
    protocol = trial.protocol
    excerpt = trial.provenance.excerpt
    assert isinstance(protocol, Stimuli) and sweep.current is not None and trial.cycle_length
    assert excerpt is not None and excerpt.beats is not None
    upstrokes = excerpt.beats.fitted_upstrokes
    recorded = measure_pulse(sweep.time, sweep.current, upstrokes)
    if recorded is None or sweep.stimuli is None or not sweep.stimuli.size:
        return trial, OWN_PULSE_NOTE
    if is_crosstalk(sweep, sweep.stimuli):
        return trial, OWN_PULSE_NOTE

    assert recorded.amplitude is not None and recorded.duration is not None
    indices, _ = match_stimuli(upstrokes, sweep.stimuli, sweep.time[0])
    onsets = sweep.stimuli[np.unique(np.maximum(indices, 0))]
    scale, scale_note = _find_current_scale(sweep, onsets, recorded, current_unit, model)
    if scale is None:
        pulse = _stretch_pulse(protocol.pulse, recorded.duration, model)
        protocol = replace(protocol, pulse=pulse)
        note = (
            f"the model was paced for the recorded pulse's {recorded.duration:g} ms. A current in "
            f"{current_unit or 'no stated unit'} does not convert to the model's, so the amplitude "
            f"was {pulse.amplitude:.3g}, which delivers the charge of the model's own pulse."
        )
    else:
        pulse = replace(recorded, amplitude=scale * recorded.amplitude)
        background = measure_background(sweep, onsets, recorded, trial.cycle_length)
        note = (
            f"the model was paced by the recorded {'biphasic ' if pulse.biphasic else ''}pulse, "
            f"{recorded.amplitude:g} {current_unit} for {recorded.duration:g} ms."
        )
        if background is not None:
            background = replace(background, current=scale * np.asarray(background.current, float))
            note += " The current between the pulses drove it too, as its mean over the beats."
        protocol = replace(protocol, pulse=pulse, background=background)
    note += scale_note
    if not _excites_nominal_cell(pulse, model):
        note += " That pulse does not excite the model at its nominal parameters."
    return replace(trial, design=replace(trial.design, protocol=protocol)), note


def _find_current_scale(
    sweep: Sweep, onsets: Onsets, pulse: Pulse, current_unit: str | None, model: Model
) -> tuple[float | None, str]:
    """Return the factor from a recorded current to the model's, if it is known, and any remark.

    Args:
        sweep, onsets, pulse: As in `estimate_capacitance`.
        current_unit: The unit of the recorded current.
        model: The model to fit.
    """
    # The stimulus is negative in a model whose voltage falls during a beat.
    sign = math.copysign(1, model.stimulus)
    if is_model_unit(current_unit, model):
        return sign, ""
    if current_unit != "pA" or not is_model_unit("pA/pF", model):
        return None, ""
    remedy = f"To state the capacitance, use {format_option('capacitance')}."
    capacitance = estimate_capacitance(sweep, onsets, pulse) if sweep.unit == "mV" else None
    if capacitance is not None:
        assert pulse.amplitude is not None
        scaled_pulse = replace(pulse, amplitude=sign * pulse.amplitude / capacitance)
        if _excites_nominal_cell(scaled_pulse, model):
            remark = f" The voltage's slope during the pulse gave {capacitance:.3g} pF. {remedy}"
            return sign / capacitance, remark
    return None, f" No other recorded current was applied. {remedy}"


def is_model_unit(recorded_unit: str | None, model: Model) -> bool:
    """Test whether a current in `recorded_unit` has the scale of that of `model`, at 1 uF/cm^2."""
    model_unit = model.units.get("current")
    if recorded_unit is None or model_unit is None:
        return False
    units = {normalize_unit(recorded_unit), normalize_unit(model_unit)}
    return units == {"pA"} or units <= set(CURRENT_DENSITY_UNITS)


def _excites_nominal_cell(pulse: Pulse, model: Model) -> bool:
    times = np.arange(0, MAX_LATENCY_MS)
    with jax.enable_x64(True):
        # An explicit initial state shares its compiled solve with `find_limit_cycle`.
        trace = simulate(model, Stimuli([0], pulse), times=times, initial=model.start(model.params))
    rest, peak = model.span
    return bool(np.max((np.asarray(trace.voltage) - rest) / (peak - rest)) > MIN_RESPONSE_FRACTION)


def _stretch_pulse(pulse: Pulse, duration: float, model: Model) -> Pulse:
    """Return a pulse of `duration` ms with the charge that `pulse` delivers to `model`."""
    amplitude = model.stimulus if pulse.amplitude is None else pulse.amplitude
    charge = amplitude * (pulse.duration or model.stimulus_duration)
    return replace(pulse, amplitude=charge / duration, duration=duration)
