"""The protocols that are ranked by default, and their descriptions."""

import numpy as np
from numpy.typing import ArrayLike

from cardiax._validation import MIN_CYCLE_LENGTH_MS
from cardiax.simulation.protocols import S1S2, Clamp, Pacing, Protocol, Stimuli, VoltageClamp

# All are multiples of the APD75 of the rested cell.
CYCLE_LENGTH_FACTORS = (0.8, 0.9, 1.0, 1.1, 1.25, 1.4, 1.6, 2.0, 3.0, 5.0)
S1_FACTOR = 2.5
S2_FACTORS = (1.05, 1.15, 1.3, 1.5, 1.8, 4.0)
RANDOM_INTERVAL_FACTORS = ((1.0, 1.5), (1.15, 1.8), (1.15, 3.0), (1.5, 3.0))

RANDOM_STIMULUS_COUNT = 12
DEFAULT_BEAT_COUNT = 6
SIGNIFICANT_DIGITS = 2


def build_default_candidates(apd: float, fitted_protocol: Protocol) -> list[Protocol]:
    """Build steady rates, S1-S2 intervals and random trains, from near block to near rest.

    Args:
        apd: The APD75 of the rested cell in ms.
        fitted_protocol: If it is a `Pacing`, the steady rates have its number of beats.
    """

    def to_interval(factor: float) -> float:
        return max(float(f"{factor * apd:.{SIGNIFICANT_DIGITS}g}"), MIN_CYCLE_LENGTH_MS)

    beats = fitted_protocol.beats if isinstance(fitted_protocol, Pacing) else DEFAULT_BEAT_COUNT
    s1 = to_interval(S1_FACTOR)
    candidates: list[Protocol] = [Pacing(to_interval(x), beats) for x in CYCLE_LENGTH_FACTORS]
    candidates += [S1S2(s1, to_interval(factor)) for factor in S2_FACTORS]
    rng = np.random.default_rng(0)
    for low, high in RANDOM_INTERVAL_FACTORS:
        factors = rng.permutation(np.geomspace(low, high, RANDOM_STIMULUS_COUNT - 2))
        # The first beat is the longest, and so gets the interval of S1.
        candidates.append(Stimuli(np.cumsum([0, s1, *map(to_interval, factors)])))
    return list(dict.fromkeys(candidates))


def describe_protocol(protocol: Protocol) -> str:
    """Return a phrase that names `protocol` in a table."""
    match protocol:
        case Pacing():
            return f"pacing at {protocol.cycle_length:g} ms"
        case S1S2():
            return f"S1 {protocol.s1:g} ms, S2 {protocol.s2:g} ms"
        case Clamp():
            return f"current clamp, {_format_range(protocol.current)}"
        case VoltageClamp():
            return f"voltage clamp, {_format_range(protocol.voltage)} mV"
    intervals = np.diff(protocol.onsets)
    if not intervals.size:
        return "one stimulus" if protocol.onsets.size else "no stimulus"
    return f"{protocol.onsets.size} stimuli, {_format_range(intervals)} ms apart"


def _format_range(values: ArrayLike) -> str:
    array = np.asarray(values, dtype=float)
    return " to ".join(dict.fromkeys(f"{x:g}" for x in (array.min(), array.max())))
