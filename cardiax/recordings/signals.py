"""The signals that a sweep holds besides its voltage, such as a calcium dye's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from cardiax._validation import to_float_array
from cardiax.errors import InputError

MAIN_SIGNAL_NAMES = ("voltage", "current")
"""In `observe`, these name the arrays that a sweep has anyway."""


class SignalSamples(NamedTuple):
    """One signal without its missing samples. Its own times keep it valid when a sweep is cut.

    Attributes:
        time: The sample times in ms, on the sweep's time axis.
        values: One value for each time.
        unit: The unit of `values`, if the file states one. They are never converted.
    """

    time: Float[np.ndarray, " sample"]
    values: Float[np.ndarray, " sample"]
    unit: str | None = None

    @classmethod
    def from_values(cls, time: np.ndarray, values: np.ndarray, unit: str | None) -> SignalSamples:
        """Keep the finite samples.

        Args:
            time, values, unit: The attributes of these names, with NaN for missing values.
        """
        is_present = np.isfinite(values)
        return cls(time[is_present], values[is_present], unit)

    def select_interval(self, start: float, stop: float) -> SignalSamples:
        """Keep the samples from `start` to `stop` in ms, inclusive."""
        is_kept = (self.time >= start) & (self.time <= stop)
        return SignalSamples(self.time[is_kept], self.values[is_kept], self.unit)


def convert_signals(time: np.ndarray, signals: Mapping[str, Any]) -> dict[str, SignalSamples]:
    """Validate the argument `signals` of a sweep.

    Args:
        time: The sweep's sample times.
        signals: By name, `SignalSamples` or one value for each time.
    """
    converted = {}
    for name, signal in require_named(signals).items():
        if not isinstance(signal, SignalSamples):
            values = to_float_array(f"The signal {name!r}", signal)
            if values.shape != time.shape:
                raise InputError(
                    f"There are {time.size} times but the signal {name!r} has shape "
                    f"{values.shape}. Give one value for each time, and NaN where there is none."
                )
            signal = SignalSamples.from_values(time, values, None)
        converted[name] = signal
    return converted


def split_signals(signals: Mapping[str, Any] | None, sweep_count: int) -> list[dict[str, Any]]:
    """Return the signals of each sweep.

    Args:
        signals: Arrays of shape (sample,) or (sweep, sample), by name.
        sweep_count: The number of rows of the voltage.
    """
    by_sweep: list[dict[str, Any]] = [{} for _ in range(sweep_count)]
    for name, values in require_named({} if signals is None else signals).items():
        rows = np.atleast_2d(to_float_array(f"The signal {name!r}", values))
        if len(rows) != sweep_count:
            raise InputError(
                f"The signal {name!r} has {len(rows)} rows, but voltage has {sweep_count}. Give "
                "both the same shape."
            )
        for sweep_signals, row in zip(by_sweep, rows, strict=True):
            sweep_signals[name] = row
    return by_sweep


def require_named(signals: Any) -> Mapping[str, Any]:
    """Return `signals` if it is a mapping whose keys can name signals."""
    if not isinstance(signals, Mapping):
        raise InputError(
            f"signals must be a dict by name, such as {{'calcium': ...}}, not a "
            f"{type(signals).__name__}."
        )
    for name in signals:
        if not isinstance(name, str) or not name.strip() or name in MAIN_SIGNAL_NAMES:
            raise InputError(
                f"{name!r} cannot name a signal. Use any text but 'voltage' and 'current'."
            )
    return signals
