"""The options of `read` that determine how channels are interpreted."""

from collections.abc import Mapping
from dataclasses import dataclass

from cardiax._current_units import CURRENT_UNITS
from cardiax._validation import require_known, require_positive
from cardiax.recordings.signals import require_named
from cardiax.recordings.sweep import CLAMP_MODES
from cardiax.recordings.units import MILLISECONDS_PER_UNIT, normalize_unit


@dataclass(frozen=True)
class ReadOptions:
    """Validated arguments of `read`, which documents them."""

    dt: float | None
    cycle_length: float | None
    column: int | str | None
    current: int | str | None
    stimulus: int | str | None
    time_unit: str | None
    unit: str | None
    clamp: str | None
    current_unit: str | None
    signals: Mapping[str, int | str]

    def __post_init__(self) -> None:
        require_named(self.signals)
        require_positive(dt=self.dt, cycle_length=self.cycle_length)
        if self.time_unit is not None:
            require_known("time unit", normalize_unit(self.time_unit), MILLISECONDS_PER_UNIT)
        if self.clamp is not None:
            require_known("clamp", self.clamp, CLAMP_MODES)
        if self.current_unit is not None:
            require_known("current unit", normalize_unit(self.current_unit), CURRENT_UNITS)


def format_option(name: str) -> str:
    """Format an option for a message, in both its command-line and its Python spelling.

    Args:
        name: A keyword argument of `read`.
    """
    return f"--{name.replace('_', '-')} ({name}= in Python)"
