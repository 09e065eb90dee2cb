"""Action potential durations (APDs) as data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cardiax._validation import require_cycle_in_milliseconds, require_positive
from cardiax.errors import InputError


@dataclass(frozen=True, eq=False)
class Durations:
    """APDs in ms of a steadily paced cell, such as `Durations({500: 186, 160: [107, 115]})`.

    Attributes:
        apd: For each cycle length, one APD, or those of two successive beats in either order.
        percent: The percentage of repolarization at which the APDs were measured.
        threshold: If given, the APDs are instead the times above this voltage, in the model's unit.
    """

    apd: Mapping[float, ArrayLike]
    percent: float = 90
    threshold: float | None = None

    def __post_init__(self) -> None:
        if not self.apd:
            raise InputError("apd is empty. Give APDs by cycle length, such as {500: 186}.")
        if not 0 < self.percent < 100:
            raise InputError(f"percent must lie between 0 and 100, such as 90, not {self.percent}.")
        for cycle_length, values in self.apd.items():
            require_positive(cycle_length=cycle_length)
            require_cycle_in_milliseconds(cycle_length=cycle_length)
            apd = np.asarray(values, dtype=float).ravel()
            if apd.size not in (1, 2) or not np.all((apd > 0) & (apd < cycle_length)):
                raise InputError(
                    f"apd is {apd.tolist()} at cycle length {cycle_length:g} ms. Give one APD or "
                    "those of two successive beats, each in ms and shorter than the cycle."
                )
