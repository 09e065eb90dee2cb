"""Raw paced sweeps, as their mean beat or pair of beats, in the recording's own unit."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from cardiax._parallel.devices import use_double_precision
from cardiax.models.model import Model
from cardiax.problem.averaging import (
    average_beats,
    choose_offsets,
    get_rise_time,
    measure_scatter,
)
from cardiax.problem.averaging_error import AveragingError
from cardiax.problem.constraints import (
    Excitability,
    OrbitStability,
    Periodicity,
    StrictOrbitStability,
)
from cardiax.problem.kinds.prepared import Signal
from cardiax.problem.kinds.scaled_signal import SmoothedSignal, TriggeredSignal
from cardiax.problem.pacing import (
    MAX_ORBIT_STATE_COUNT,
    build_steady_pacing,
    describe_averaged_beats,
    has_alternans,
    measure_complete_apds,
    needs_periodic_orbit,
    require_regular_beats,
    select_averaged_beats,
)
from cardiax.problem.provenance import Excerpt, Provenance
from cardiax.problem.stationarity import APD_TOLERANCE, detect_drift
from cardiax.problem.time_axes import EventOrbit, SteadyBeats
from cardiax.problem.trial import Constraint, Design, Trial
from cardiax.recordings.beats import Beats
from cardiax.simulation.excitability import compute_safety_factors
from cardiax.simulation.protocols import Pulse, PulseProtocol, Stimuli

PERIODICITY_RELATIVE_TOLERANCE = 0.02
"""A steady beat repeats itself to within this fraction of the model's amplitude."""
ORBIT_RELATIVE_TOLERANCE = 0.003
"""The same on a periodic orbit, where a change can continue for ten periods."""
MIN_CONTRACTION = 0.1
"""Alternans must attract this strongly, since any amplitude persists in a nearly neutral cell."""
MIN_SAFETY_FACTOR = 1.0
"""Cables of the built-in models fail below about 0.9."""


def build_mean_beat_trial(
    name: str, beats: Beats, state: str, model: Model, samples_per_beat: int
) -> Trial:
    """Match a sweep's mean beat, or in alternans its two, with those of a steadily paced model.

    Args:
        name: The trial's name.
        beats: A raw, paced sweep and its beats.
        state: The state that was recorded.
        model: Supplies the pulse.
        samples_per_beat: About how many samples to keep of each mean beat.
    """
    beats, cycle_length = require_regular_beats(name, beats)
    apds = measure_complete_apds(beats)
    upstrokes = select_averaged_beats(beats)
    notes = describe_averaged_beats(name, beats, upstrokes)
    if notes or detect_drift(apds, APD_TOLERANCE):
        apds = apds[beats.upstrokes.searchsorted(upstrokes)]
    # A model misses two equal beats in the same way, so fitting both would count that error twice.
    is_alternating = len(upstrokes) > 1 and has_alternans(apds)
    parities = [upstrokes[0::2], upstrokes[1::2]] if is_alternating else [upstrokes]
    # The intervals of spontaneous beats vary, and no sample may lie in the next beat.
    intervals = np.diff(beats.upstrokes[beats.upstrokes >= upstrokes[0]])
    duration = min(cycle_length, intervals.min(initial=np.inf) + 2 * get_rise_time(beats))
    offsets = choose_offsets(get_rise_time(beats), duration, np.nanmax(apds), samples_per_beat)
    averages = [average_beats(beats, parity, offsets) for parity in parities]
    means, standard_errors = np.swapaxes(averages, 0, 1)
    is_recorded = np.isfinite(means).all(axis=0)

    design = _build_design(model, state, cycle_length, apds, len(parities))
    assert isinstance(design.protocol, PulseProtocol)
    error = AveragingError(
        amplitude=float(np.ptp(means[:, is_recorded])),
        rise_time=get_rise_time(beats),
        scatter=measure_scatter(beats, parities, duration),
        standard_errors=tuple(standard_errors[:, is_recorded].ravel().tolist()),
    )
    return Trial(
        name,
        design,
        np.add.outer(design.protocol.onsets[-len(parities) :], offsets[is_recorded]).ravel(),
        means[:, is_recorded].ravel(),
        cycle_length,
        preprocessing_error=error,
        provenance=Provenance(notes=notes, excerpt=Excerpt.from_beats(beats, upstrokes)),
    )


def _build_design(
    model: Model, state: str, cycle_length: float, apds: np.ndarray, beat_count: int
) -> Design:
    constraints: tuple[Constraint, ...]
    if needs_periodic_orbit(model, cycle_length, apds):
        protocol = build_steady_pacing(model, cycle_length, apds, settling_time=0)
        periodicity = Periodicity(Signal(state), ORBIT_RELATIVE_TOLERANCE)
        # With one gate, alternans has one slow direction, and is often nearly neutral in truth.
        stability = OrbitStability if len(model.states) == 2 else StrictOrbitStability
        constraints = periodicity, stability(MIN_CONTRACTION)
        time_axis: SteadyBeats = EventOrbit(beat_count, cycle_length)
    else:
        protocol = build_steady_pacing(model, cycle_length, apds)
        constraints = (Periodicity(Signal(state), PERIODICITY_RELATIVE_TOLERANCE),)
        time_axis = SteadyBeats(beat_count, cycle_length)
    return replace(build_raw_design(model, state, protocol, constraints), time_axis=time_axis)


def build_raw_design(
    model: Model, state: str, protocol: Stimuli, constraints: tuple[Constraint, ...] = ()
) -> Design:
    """Add the pulse, the observation and the rule on conduction that raw sweeps share.

    Args:
        model: The model to fit.
        state: The state that was recorded.
        protocol: The stimuli. The model's `trigger_stimulus`, if any, replaces their pulse.
        constraints: Those of the rhythm.
    """
    if model.trigger_stimulus is not None:
        protocol = replace(protocol, pulse=Pulse(model.trigger_stimulus))
    if _supports_safety_factor(model):
        constraints += (Excitability(MIN_SAFETY_FACTOR),)
    observation_type = TriggeredSignal if _fits_pulse_scale(model) else SmoothedSignal
    return Design(protocol, observation_type(state), constraints)


def _fits_pulse_scale(model: Model) -> bool:
    """Test whether the strength of the trigger is a parameter of a fit of `model`.

    A larger model fits real alternans so closely that each draw would hold it only with its own
    pulse, and not with the one pulse that an exported cell has.
    """
    return model.trigger_stimulus is not None and len(model.states) == 2


@lru_cache(maxsize=64)
def _supports_safety_factor(model: Model) -> bool:
    """Test whether `model` is small, and its nominal cell is excitable by that measure."""
    if len(model.states) > MAX_ORBIT_STATE_COUNT or model.linearised:
        return False
    with use_double_precision():
        params = {name: np.full(1, float(value)) for name, value in model.params.items()}
        return bool(compute_safety_factors(model, params)[0] >= MIN_SAFETY_FACTOR)
