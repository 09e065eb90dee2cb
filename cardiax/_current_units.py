"""The units of current and of current density, for recordings and for models alike."""

from typing import NamedTuple

PREFIX_EXPONENTS = {"": 0, "m": -3, "u": -6, "n": -9, "p": -12, "f": -15}
CAPACITANCE_EXPONENTS = {"F": 0, "uF": -6, "nF": -9, "pF": -12, "cm2": -6}
"""The denominators of a density, as powers of 10 of a farad. A cm^2 of membrane has 1 uF."""


class CurrentUnit(NamedTuple):
    """A unit as a `multiple` of pA or, if it `is_density`, of pA/pF."""

    multiple: float
    is_density: bool


CURRENT_UNITS = {
    f"{prefix}A": CurrentUnit(10.0 ** (exponent - PREFIX_EXPONENTS["p"]), False)
    for prefix, exponent in PREFIX_EXPONENTS.items()
} | {
    f"{prefix}A/{denominator}": CurrentUnit(10.0 ** (exponent - capacitance_exponent), True)
    for denominator, capacitance_exponent in CAPACITANCE_EXPONENTS.items()
    for prefix, exponent in PREFIX_EXPONENTS.items()
}
"""By symbol. Of equal units, the one with the plainest denominator comes first."""


def parse_current_unit(unit: str | None) -> CurrentUnit | None:
    """Parse a `unit` such as "nA", "pA/pF" or "uA/cm^2". Return None if it is not of a current."""
    return CURRENT_UNITS.get((unit or "").replace("µ", "u").replace("μ", "u").replace("^", ""))
