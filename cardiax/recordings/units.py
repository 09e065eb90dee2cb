"""Parsing of units and column labels, and inference of units from the range of values."""

import re
import unicodedata

import numpy as np

from cardiax._current_units import CURRENT_UNITS
from cardiax.recordings.sampling import MAX_STATISTIC_SAMPLES, take_subsample

MILLISECONDS_PER_UNIT = {"s": 1e3, "ms": 1.0, "us": 1e-3, "min": 6e4}
MILLIVOLTS_PER_UNIT = {"V": 1e3, "mV": 1.0, "uV": 1e-3}
PICOAMPERES_PER_UNIT = {
    x: unit.multiple for x, unit in CURRENT_UNITS.items() if not unit.is_density
}
CURRENT_DENSITY_UNITS = tuple(
    x for x, unit in CURRENT_UNITS.items() if unit == CURRENT_UNITS["A/F"]
)
"""Those that equal pA/pF."""
MAX_COMMAND_VOLTS = 0.3
MAX_AMPERES = 1e-4  # above the current of an oocyte
MAX_NANOAMPERES = 50.0  # above the current of a patched cell
MIN_PICOAMPERE_NOISE = 0.1  # the median change between samples; an amplifier's is larger

_UNITS_BY_LOWERCASE = {
    unit.lower(): unit for unit in (*MILLISECONDS_PER_UNIT, *MILLIVOLTS_PER_UNIT, *CURRENT_UNITS)
}
_SYMBOLS_BY_PATTERN = {
    "milli": "m",
    "micro": "u",
    "nano": "n",
    "pico": "p",
    "[\u00b5\u03bc\ufffd]": "u",  # some exporters write U+FFFD in place of a micro sign
    "sec(ond)?s?": "s",
    "minutes?": "min",
    "volts?": "v",
    "amp(ere)?s?": "a",
    r"\^": "",
}
_BRACKETED_UNIT_PATTERN = r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]"  # "Time (s)", "Vm [mV]"
_SUFFIXED_UNIT_PATTERN = r"(.+?)(?: in |[\s_/,.-]+)([^\s_,.-]+)"  # "t/ms", "voltage_mV"
# Myokit's "membrane.V" and "ito.s" are variables, whereas R's "Voltage.V" and "Time.s" have units.
_QUALIFIED_NAME_PATTERN = r"(?i)(?!(t|v|vm)\.|.*(time|volt|potential))(\w+\.)+[a-z]"
_ARBITRARY_UNIT_PATTERN = r"[^\s\d]{1,7}|.*/F0"  # "a.u.", "dF/F0"


def normalize_unit(unit: str) -> str:
    """Return the standard symbol of a unit, such as "mV" for "millivolts".

    Args:
        unit: The unit in any spelling. An unknown unit is only stripped of surrounding whitespace.
    """
    key = "".join(unit.split()).lower()
    for pattern, symbol in _SYMBOLS_BY_PATTERN.items():
        key = re.sub(pattern, symbol, key)
    return _UNITS_BY_LOWERCASE.get(key, unit.strip())


def is_known_unit(text: str) -> bool:
    """Return whether a string is a unit of time, voltage, current or current density.

    Args:
        text: The candidate unit, in any spelling.
    """
    return normalize_unit(text).lower() in _UNITS_BY_LOWERCASE


def split_label(label: str) -> tuple[str, str | None]:
    """Split a column label into its name and its normalized unit, or None if it has no unit.

    Args:
        label: A label such as "Time (s)", "Vm [mV]", "t/ms" or "voltage_mV".
    """
    label = unicodedata.normalize("NFKC", label).strip()
    if match := re.fullmatch(_BRACKETED_UNIT_PATTERN, label):
        unit = normalize_unit(match[2])
        if is_known_unit(unit) or re.fullmatch(_ARBITRARY_UNIT_PATTERN, unit):
            return match[1], unit
    if re.fullmatch(_QUALIFIED_NAME_PATTERN, label):
        return label, None
    match = re.fullmatch(_SUFFIXED_UNIT_PATTERN, label)
    if match and match[2] not in ("a", "A") and is_known_unit(match[2]):  # "Cell A" has no unit
        return match[1], normalize_unit(match[2])
    if len(label) > 1 and is_known_unit(label):  # the label "V" is the quantity, not the unit
        return label, normalize_unit(label)
    return label, None


def infer_voltage_unit(traces: list[np.ndarray]) -> str | None:
    """Infer the unit in which the values are in the range of a membrane potential.

    Args:
        traces: The voltage of each sweep.

    Returns:
        "mV", "V", or None if neither fits.
    """
    values = np.concatenate([take_subsample(trace) for trace in traces])
    baseline, peak = np.percentile(values, [5, 98])
    if -130 < baseline < -30 and peak < 90:
        return "mV"
    # Fluorescence ratios have the magnitude of volts, so "V" also requires an amplitude of 50 mV.
    if -0.11 < baseline < -0.04 and peak < 0.07 and values.max() - baseline > 0.05:
        return "V"
    return None


def infer_command_unit(traces: list[np.ndarray]) -> str:
    """Infer whether the command of a voltage clamp is in "V" or in "mV".

    Args:
        traces: The finite values of each sweep.
    """
    return "V" if 0 < _get_magnitude(traces) < MAX_COMMAND_VOLTS else "mV"


def infer_current_unit(traces: list[np.ndarray]) -> str:
    """Infer whether the current of a patched cell is in "A", "nA" or "pA", from size and noise.

    Args:
        traces: The finite values of each sweep, at least two of each.
    """
    magnitude = _get_magnitude(traces)
    if magnitude < MAX_AMPERES:
        return "A"
    noise = np.median(np.abs(np.diff(traces[0][:MAX_STATISTIC_SAMPLES])))
    return "nA" if magnitude < MAX_NANOAMPERES and noise < MIN_PICOAMPERE_NOISE else "pA"


def _get_magnitude(traces: list[np.ndarray]) -> float:
    return max(np.abs(trace).max(initial=0) for trace in traces)
