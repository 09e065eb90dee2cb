"""`Equations`: the differential equations of a model file, as an expression graph."""

from typing import NamedTuple

from cardiax.exchange.graph import Node
from cardiax.exchange.program import Program

# The symbols other than states and parameters. Those have qualified names, so none collides.
TIME = "time"
PACE = "pace"
"""Myokit's pacing level, which a protocol sets."""
CURRENT = "current"
"""The stimulus current that replaces the file's dependence on `TIME` and `PACE`."""


class Equations(NamedTuple):
    """An initial value problem.

    Attributes:
        rates: The time derivative of each state. The voltage is the first.
        initial: The initial value of each state, which may depend on parameters.
        params: The nominal value of each parameter.
        units: The unit of each variable that has one.
        time_unit_ms: The length of the file's unit of time, in ms.
        outputs: The expression of each intermediate variable.
    """

    rates: dict[str, Node]
    initial: dict[str, Node]
    params: dict[str, float]
    units: dict[str, str]
    time_unit_ms: float
    outputs: dict[str, Node]

    @property
    def voltage_name(self) -> str:
        return next(iter(self.rates))

    @property
    def is_in_millivolts(self) -> bool:
        """Whether the voltage is in mV, as opposed to dimensionless."""
        return self.units.get(self.voltage_name) == "mV"

    @property
    def initial_values(self) -> dict[str, float]:
        """The nominal value of every parameter, and every state at time 0."""
        return self.params | Program(self.initial).evaluate_scalars(self.params)
