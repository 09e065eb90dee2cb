"""Block by a drug: a conductance is scaled by 1 / (1 + (dose / IC50)^hill)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cardiax.models.model import Values
from cardiax.problem.storable import Storable

DOSE = "dose"
"""The base name of the parameter that holds each condition's dose."""


def compute_unblocked_fraction(dose: Any, ic50: Any, hill: Any) -> Any:
    """Evaluate 1 / (1 + (dose / ic50)^hill), in NumPy or JAX.

    Args:
        dose, ic50: Concentrations in one unit. The dose may be 0.
        hill: The Hill coefficient.
    """
    # The power of the quotient has a NaN derivative by `ic50` at a dose of 0.
    return 1 / (1 + dose**hill / ic50**hill)


@dataclass(frozen=True)
class HillBlock(Storable, kind="hill_block"):
    """The action of a drug on one parameter, whose own name stands for its drug-free value.

    Attributes:
        name: The model's parameter.
        is_time_constant: Whether it is inversely proportional to the conductance.
    """

    name: str
    is_time_constant: bool

    @property
    def ic50_name(self) -> str:
        return f"{self.name}_ic50"

    @property
    def hill_name(self) -> str:
        return f"{self.name}_hill"

    @property
    def formula(self) -> str:
        operator = "*" if self.is_time_constant else "/"
        return f"{self.name} {operator} (1 + ({DOSE} / {self.ic50_name})^{self.hill_name})"

    def compute_fraction(self, values: Values, dose: Any) -> Any:
        """Return the fraction of the conductance that is left.

        Args:
            values: The IC50 and the Hill coefficient by name, as numbers or as arrays of draws.
            dose: In the unit of the IC50.
        """
        return compute_unblocked_fraction(dose, values[self.ic50_name], values[self.hill_name])

    def apply(self, values: Values, dose: Any) -> Any:
        """Return the parameter's value under the drug.

        Args:
            values, dose: As in `compute_fraction`, with the drug-free value too.
        """
        fraction = self.compute_fraction(values, dose)
        if self.is_time_constant:
            return values[self.name] / fraction
        return values[self.name] * fraction


def add_blocked_values(values: Values, blocks: Sequence[HillBlock]) -> dict[str, Any]:
    """Add the value of each blocked parameter in each condition, such as `gK[high]`.

    Args:
        values: Every free and fixed parameter by name, with doses such as `dose[high]`.
        blocks: Those of the experiment.
    """
    return dict(values) | {
        block.name + name.removeprefix(DOSE): block.apply(values, dose)
        for block in blocks
        for name, dose in select_doses(values).items()
    }


def select_doses(values: Values) -> dict[str, Any]:
    """Return those of a fit's `values` that are the dose of a condition."""
    return {name: value for name, value in values.items() if name.startswith(f"{DOSE}[")}
