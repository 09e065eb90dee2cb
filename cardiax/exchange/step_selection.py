"""Selection of an imported model's step sizes, by comparison with its reference beats."""

from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
from jaxtyping import Array, Float

from cardiax._parallel.devices import use_double_precision
from cardiax.errors import InputError
from cardiax.exchange.reference_beats import ReferenceBeats
from cardiax.models.model import Model, Values
from cardiax.simulation.protocols import Stimuli
from cardiax.simulation.scan import get_initial_state, solve
from cardiax.simulation.schedule import (
    PiecewiseStimulus,
    Schedule,
    build_schedule,
    build_stimulus,
    count_steps,
)
from cardiax.simulation.solver import Solver

STEPS_MS = (0.5, 0.25, 0.2, 0.125, 0.1, 0.05, 0.025, 0.0125, 0.005)
UPSTROKE_STEPS_MS = (0.025, 0.0125, 0.005, 0.002)
UPSTROKE_TIERS = ((0.0, 1), (6.0, 4), (24.0, 16))
"""For the upstroke, its end and the notch: how many ms each tier extends beyond the upstroke
window, and its step as a multiple of the upstroke step."""

VOLTAGE_TOLERANCE = 0.003
"""The permitted error, as a fraction of the voltage's range."""
UPSTROKE_SHIFT_TOLERANCE = 0.01
"""The permitted shift in time at the stimulus, as a fraction of the upstroke window."""
DRIFT_TOLERANCE = 0.002
"""The further permitted shift, as a fraction of the time since the stimulus."""
TOLERANCE_FACTORS = (1, 5)
"""Multiples of `VOLTAGE_TOLERANCE`, tried in order. The second is for a stimulus near threshold,
whose beat no step reproduces closely."""
SHIFT_COUNT = 21
UPSTROKE_SAMPLE_INTERVAL_MS = 0.2
SAMPLE_INTERVAL_MS = 2.0

type Samples = Float[np.ndarray, " time"]


def build_upstroke_tiers(
    step: float, upstroke_step: float, upstroke_window: float
) -> tuple[tuple[float, float], ...]:
    """Return a value of `Model.upstroke`.

    Args:
        step: The model's step, in ms, which no tier exceeds.
        upstroke_step: The finest step, in ms.
        upstroke_window: For how many ms after a pulse the finest step is used.
    """
    return tuple(
        (upstroke_window + extension, min(multiple * upstroke_step, step))
        for extension, multiple in UPSTROKE_TIERS
    )


def choose_steps(model: Model, beats: ReferenceBeats) -> tuple[float, float]:
    """Return the cheapest step and upstroke step that match the reference, also when halved.

    Args:
        model: The model. Its own steps are ignored.
        beats: The reference solution.
    """
    times, elapsed_times = _choose_sample_times(beats)
    lower, upper = _compute_reference_envelope(beats, times, elapsed_times)
    voltage_range = np.ptp(beats.voltage)
    upstroke_window = beats.upstroke_window

    def build_candidate_stimulus(step: float, upstroke_step: float) -> PiecewiseStimulus:
        tiers = build_upstroke_tiers(step, upstroke_step, upstroke_window)
        candidate = replace(model, step=step, upstroke=tiers)
        return build_stimulus(candidate, Stimuli([0.0, beats.period]), Solver())

    @cache
    def compute_error_ratio(step: float, upstroke_step: float) -> float:
        with use_double_precision():
            schedule = build_schedule(build_candidate_stimulus(step, upstroke_step), times)
            voltage = np.asarray(_simulate_voltage(model, model.params, schedule))
        error = np.maximum(lower - voltage, voltage - upper).max() / voltage_range
        return float(np.nan_to_num(error / VOLTAGE_TOLERANCE, nan=np.inf))

    candidates = [
        (step, upstroke_step)
        for step in STEPS_MS
        for upstroke_step in UPSTROKE_STEPS_MS
        if upstroke_step <= step
    ]
    candidates.sort(key=lambda steps: count_steps(build_candidate_stimulus(*steps), times))
    for factor in TOLERANCE_FACTORS:
        for step, upstroke_step in candidates:
            if (
                compute_error_ratio(step, upstroke_step) < factor
                and compute_error_ratio(step / 2, upstroke_step / 2) < factor
            ):
                return step, upstroke_step
    raise InputError(
        f"No step down to {STEPS_MS[-1]:g} ms matches the reference solution. The equations may be "
        "too stiff or chaotic. Check the unit of time, and set time_unit if it is wrong."
    )


def _choose_sample_times(beats: ReferenceBeats) -> tuple[Samples, Samples]:
    """Return the times of comparison, and the time since the last stimulus at each.

    Args:
        beats: The reference solution. Its upstrokes are sampled more densely.
    """
    upstroke_end = beats.pulse_duration + beats.upstroke_window
    dense = np.arange(0, upstroke_end, UPSTROKE_SAMPLE_INTERVAL_MS)
    sparse = np.arange(
        dense[-1] + SAMPLE_INTERVAL_MS, beats.times[-1] - beats.period, SAMPLE_INTERVAL_MS
    )
    second_beat = np.concatenate([dense, sparse])  # includes the pause
    first_beat = second_beat[second_beat < beats.period]
    times = np.concatenate([first_beat, second_beat + beats.period])
    return times, np.concatenate([first_beat, second_beat])


def _compute_reference_envelope(
    beats: ReferenceBeats, times: Samples, elapsed_times: Samples
) -> tuple[Samples, Samples]:
    """Return the minimum and the maximum of the reference voltage over the permitted time shifts.

    Args:
        beats: The reference solution.
        times: The times of comparison.
        elapsed_times: The time since the last stimulus at each.
    """
    max_shifts = UPSTROKE_SHIFT_TOLERANCE * beats.upstroke_window + DRIFT_TOLERANCE * elapsed_times
    shifts = np.outer(max_shifts, np.linspace(-1, 1, SHIFT_COUNT))
    shifted_voltages = np.interp(times[:, None] + shifts, beats.times, beats.voltage)
    return shifted_voltages.min(axis=1), shifted_voltages.max(axis=1)


@partial(jax.jit, static_argnums=0)
def _simulate_voltage(model: Model, params: Values, schedule: Schedule) -> Float[Array, " time"]:
    initial_state = get_initial_state(model, params, float)
    states = solve(model, Solver(), params, initial_state, schedule, schedule.sampled * 0.0)
    return states[model.states[0]]
