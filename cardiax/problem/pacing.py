"""What the kinds of steadily paced data share: their beats, and the protocol that models them."""

import math

import numpy as np
from jaxtyping import Float

from cardiax._validation import require_cycle_in_milliseconds
from cardiax.curves.apd import ALTERNANS_THRESHOLD_MS, ApdLevel
from cardiax.errors import InputError
from cardiax.models.model import Model
from cardiax.problem.provenance import Excerpt
from cardiax.problem.stationarity import find_stationary_stretch
from cardiax.recordings.beats import Beats
from cardiax.recordings.formats.options import format_option
from cardiax.simulation.protocols import Pacing, Pulse, Stimuli, build_pacing_ramp

type PerBeat = Float[np.ndarray, " beat"]

MAX_AVERAGED_BEATS = 20
SETTLING_TIME_MS = 2500.0
"""The model is paced for about this long before the beats that are fitted."""
MIN_RAMP_BEATS = 16
"""With this count, an orbit starts at the beat that the ramp's pause lengthens, as a probe does."""
MIN_ALTERNANS_Z_SCORE = 3.0
MAX_ORBIT_STATE_COUNT = 4
"""A larger model has slow concentrations, whose own drift would hide that of the rhythm."""


def settles_quickly(cycle_length: float, apds: PerBeat) -> bool:
    """Test whether a rhythm's diastole is long enough for a few beats to reach its steady state.

    Args:
        cycle_length: The pacing interval in ms.
        apds: The recorded APDs.
    """
    return np.nanmax(apds) < cycle_length / 2


def needs_periodic_orbit(model: Model, cycle_length: float, apds: PerBeat) -> bool:
    """Test whether a rhythm is solved as a periodic orbit, and not by a fixed number of beats.

    An orbit takes twice the beats, and only alternans can be imitated by a transient.

    Args:
        model: The model to fit.
        cycle_length, apds: As in `settles_quickly`.
    """
    is_small = len(model.states) <= MAX_ORBIT_STATE_COUNT and not model.linearised
    return is_small and has_alternans(apds) and not settles_quickly(cycle_length, apds)


def has_alternans(apds: PerBeat) -> bool:
    """Test whether odd and even beats differ by over 2 ms, and by more than their scatter explains.

    Args:
        apds: The APDs of successive beats, in ms. A missing one is NaN.
    """
    difference = np.ptp(average_by_parity(apds))
    standard_error = 0.0
    parities = _split_by_parity(apds)
    if min(map(len, parities)) >= 2:
        standard_error = math.sqrt(sum(values.var(ddof=1) / len(values) for values in parities))
    return difference > max(ALTERNANS_THRESHOLD_MS, MIN_ALTERNANS_Z_SCORE * standard_error)


def build_steady_pacing(
    model: Model, cycle_length: float, apds: PerBeat, settling_time: float = SETTLING_TIME_MS
) -> Stimuli:
    """Build a train that takes a model to its steady state, with a pulse that always captures.

    A cell with a long diastole settles quickly. Any other is paced down from a slower rate. A
    model can then have both an even and an alternating rhythm, so one interval is lengthened by
    half the recorded alternans, to select the rhythm that was recorded.

    Args:
        model: Supplies the pulse.
        cycle_length: The final pacing interval in ms.
        apds: The recorded APDs of successive beats.
        settling_time: For about how many ms to pace before the last two beats.
    """
    beat_count = max(math.ceil(settling_time / cycle_length), 2) + 2
    pulse = Pulse(model.safe_stimulus)
    if settles_quickly(cycle_length, apds):
        return Stimuli(Pacing(cycle_length, beat_count).onsets, pulse)
    changes = np.abs(np.diff(apds))
    alternans = float(np.nanmedian(changes)) if np.isfinite(changes).any() else 0.0
    return build_pacing_ramp(cycle_length, max(beat_count, MIN_RAMP_BEATS), pulse, alternans / 2)


def measure_complete_apds(beats: Beats) -> PerBeat:
    """Return the APD75 of `beats`, up to the last one that repolarizes within the sweep."""
    apds = beats.biomarkers(percent=75).apd
    return apds[: np.flatnonzero(np.isfinite(apds)).max(initial=-1) + 1]


def select_averaged_beats(beats: Beats) -> PerBeat:
    """Return the upstroke times of the last stationary stretch of complete `beats`."""
    apds = measure_complete_apds(beats)
    amplitudes = beats.biomarkers().amplitude[: len(apds)]
    return beats.upstrokes[find_stationary_stretch(apds, amplitudes, MAX_AVERAGED_BEATS)]


def describe_averaged_beats(name: str, beats: Beats, upstrokes: PerBeat) -> tuple[str, ...]:
    """Return a note on which beats are averaged, or none if drift excluded no beat.

    Args:
        name: The sweep's name.
        beats: The sweep and its beats.
        upstrokes: The result of `select_averaged_beats`.
    """
    complete_count = len(measure_complete_apds(beats))
    first, last = beats.upstrokes.searchsorted(upstrokes[[0, -1]]) + 1
    if (last, len(upstrokes)) == (complete_count, min(complete_count, MAX_AVERAGED_BEATS)):
        return ()
    stretch = "the last stationary stretch" if len(upstrokes) > 2 else "the last pair"
    return (
        f"{name}: APD or amplitude drifts, so only {stretch} was fitted: beats {first} to {last} "
        f"of {len(beats.upstrokes)}, with upstrokes from {upstrokes[0]:.0f} to "
        f"{upstrokes[-1]:.0f} ms. To choose others, use {format_option('window')}.",
    )


def require_complete_beat(name: str, beats: Beats) -> None:
    """Reject a sweep without a beat that repolarizes, or whose time cannot be in ms.

    Args:
        name: The sweep's name in error messages.
        beats: The sweep and its beats.
    """
    mean_interval = np.ptp(beats.time) / max(beats.upstrokes.size - 1, 1)
    cycle_length = beats.cycle_length or mean_interval
    require_cycle_in_milliseconds(**{f"The time per beat of {name}": cycle_length})
    if not measure_complete_apds(beats).size:
        raise InputError(
            f"{name} has no complete beat. Check that it holds a voltage whose action potentials "
            "point upwards, and its sample interval."
        )


def require_regular_beats(name: str, beats: Beats) -> tuple[Beats, float]:
    """Reject an irregular rhythm, and return the beats of any other with their cycle length.

    Args:
        name: The sweep's name in error messages.
        beats: A raw, paced sweep and its beats.
    """
    beats = beats.preserve_parity()
    require_complete_beat(name, beats)
    if beats.irregularity:
        raise InputError(
            f"{name} is not one beat to each cycle: {beats.irregularity}. Fit a regular stretch "
            "of it, or check the cycle length."
        )
    if beats.cycle_length is None:
        raise InputError(
            f"{name} has too few beats to show its cycle length. Give it with --cycle-length, or "
            "with cycle_length= in Python."
        )
    return beats, beats.cycle_length


def measure_mean_apds(excerpt: Excerpt, level: ApdLevel) -> PerBeat:
    """Return the mean APD of the odd fitted beats, and that of the even ones.

    Args:
        excerpt: A paced sweep.
        level: The level to measure at, with any threshold in the recording's unit.
    """
    assert excerpt.beats is not None
    fitted_indices = excerpt.beats.peaks.searchsorted(excerpt.beats.fitted_upstrokes)
    return average_by_parity(excerpt.measure_apds(level)[fitted_indices])


def average_by_parity(apds: PerBeat) -> PerBeat:
    """Return the mean of the odd and of the even finite `apds`, where there are any."""
    return np.array([values.mean() for values in _split_by_parity(apds) if values.size])


def _split_by_parity(apds: PerBeat) -> list[PerBeat]:
    return [values[np.isfinite(values)] for values in (apds[0::2], apds[1::2])]


def scale_level_to_extremes(level: ApdLevel, excerpt: Excerpt) -> ApdLevel:
    """Convert a level to the unit of a recording.

    Args:
        level: A level whose threshold, if any, is a fraction of the recording's range.
        excerpt: The recording.
    """
    if level.threshold is None:
        return level
    low = np.nanmin(excerpt.voltage)
    threshold = low + level.threshold * (np.nanmax(excerpt.voltage) - low)
    return ApdLevel(level.percent, float(threshold))
