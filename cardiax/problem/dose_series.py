"""The parameters of a dose series: a known dose in each condition, and Hill curves."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cardiax._validation import require_known, require_non_negative
from cardiax.errors import InputError
from cardiax.models.model import Model, Values
from cardiax.problem.experiment import Experiment
from cardiax.problem.hill_block import DOSE, HillBlock
from cardiax.problem.parameters import Parameter, qualify_name, select_condition
from cardiax.problem.priors import MissingPrior, get_prior_bounds, is_finite_number

TIME_UNITS = ("ms", "s")
IC50_RANGE = (1e-2, 1e4)
"""The default bounds, as multiples of the lowest positive dose and of the highest. The upper one
lets a drug have no measurable effect, even with a shallow curve."""
DEFAULT_HILL_PRIOR = {"log_normal": [0.0, 0.5]}
"""95% of it is between 0.4 and 2.7."""


@dataclass(frozen=True)
class DoseSeries:
    """The arguments `doses` and `block` of `Problem`, checked.

    Attributes:
        doses: The dose of each condition, by its parameter's name, such as `dose[high]`.
        blocks: One for each parameter that the drug acts on.
        differ: The parameters that have a value in each condition, those of `blocks` included.
    """

    doses: Mapping[str, float]
    blocks: tuple[HillBlock, ...]
    differ: tuple[str, ...]

    @classmethod
    def from_arguments(
        cls,
        experiment: Experiment,
        differ: Sequence[str],
        doses: Mapping[str, float] | None,
        block: Sequence[str],
    ) -> DoseSeries:
        """Check the arguments against the model and the data.

        Args:
            experiment: If its model has a parameter `dose`, the doses are its values.
            differ, doses, block: As in `Problem`.
        """
        model = experiment.model
        conditions = experiment.conditions
        differ = _to_names(differ)
        blocks = tuple(_build_block(model, name, differ) for name in _to_names(block))
        if doses is None and not blocks:
            return cls({}, (), differ)
        named_doses = _parse_doses(doses, conditions)
        added_names = [block.name for block in blocks]
        if DOSE in model.params:
            added_names.append(DOSE)
        if not added_names:
            raise InputError(
                f"doses has no effect on {model.name}. Name the parameters that the drug acts on, "
                "with block=[...] or --block."
            )
        return cls(named_doses, blocks, _to_names([*differ, *added_names]))

    def adapt_defaults(self, defaults: Values, conditions: Collection[str]) -> dict[str, Any]:
        """Give each blocked parameter one drug-free value and a Hill curve, and fix the doses.

        Args:
            defaults: The default priors, with one in each condition for each of `differ`.
            conditions: Those of the data.
        """
        defaults = dict(defaults)
        for block in self.blocks:
            for condition in conditions:
                defaults[block.name] = defaults.pop(qualify_name(block.name, condition))
            lowest = min(dose for dose in self.doses.values() if dose > 0)
            highest = max(self.doses.values())
            bounds = [IC50_RANGE[0] * lowest, IC50_RANGE[1] * highest]
            defaults[block.ic50_name] = {"log_uniform": bounds}
            defaults[block.hill_name] = DEFAULT_HILL_PRIOR
        return defaults | dict(self.doses)


def validate_block_priors(parameters: Mapping[str, Parameter], blocks: Sequence[HillBlock]) -> None:
    """Reject a dose that can be negative, or an IC50 or a Hill coefficient that is not positive.

    Args:
        parameters: Those of a problem, by name.
        blocks: Those of its experiment.
    """
    curve_names = [name for block in blocks for name in (block.ic50_name, block.hill_name)]
    for name, parameter in parameters.items():
        is_dose = bool(blocks) and parameter.base_name == DOSE
        if not (is_dose or name in curve_names):
            continue
        low, high = get_prior_bounds(parameter.prior)
        if low < 0 or (high == 0 and not is_dose):
            raise InputError(
                f"{name} must be positive, but its prior allows {low:g}. Use a log_uniform or a "
                "log_normal prior, or a positive number."
            )


def select_condition_parameters(
    parameters: Mapping[str, Parameter],
    experiment: Experiment,
    condition: str | None,
    values: Values,
) -> dict[str, Parameter]:
    """Return the parameters of one condition by base name, with the drug applied to them.

    Args:
        parameters, experiment: Those of a problem.
        condition, values: As in `Problem.select_condition`.
    """
    selected = select_condition(parameters, condition, experiment.conditions)
    selected |= {name: Parameter(name, float(value)) for name, value in values.items()}
    priors = {name: parameter.prior for name, parameter in selected.items()}
    if experiment.blocks and DOSE not in experiment.differ:
        del selected[DOSE]  # A change of it would no longer have an effect.
    for block in experiment.blocks:
        if priors[DOSE] == 0:
            continue
        names = block.name, block.ic50_name, block.hill_name, DOSE
        is_fixed = all(isinstance(priors[name], float) for name in names)
        prior = block.apply(priors, priors[DOSE]) if is_fixed else MissingPrior(block.formula)
        selected[block.name] = Parameter(block.name, prior)
    return selected


def _to_names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def _build_block(model: Model, name: str, differ: Collection[str]) -> HillBlock:
    require_known("parameter to block", name, model.params)
    if name in differ:
        raise InputError(
            f"{name} is in both block and differ, so its Hill curve would not be determined. "
            "Remove it from one."
        )
    unit = model.units.get(name)
    is_named_tau = name.rpartition(".")[2].lower().startswith("tau")
    block = HillBlock(name, unit in TIME_UNITS if unit else is_named_tau)
    for own_name in (block.ic50_name, block.hill_name):
        if own_name in model.params:
            raise InputError(f"A fit has its own parameter {own_name!r}. Rename the model's.")
    return block


def _parse_doses(doses: Any, conditions: Collection[str]) -> dict[str, float]:
    if not (isinstance(doses, Mapping) and conditions):
        raise InputError(
            "A dose series needs data by condition and the dose of each, as in Problem(model, "
            "{'control': a, 'drug': b}, doses={'control': 0, 'drug': 10}, block=['tau_si']), or "
            "--dose for each file."
        )
    for condition, dose in doses.items():
        require_known("condition in doses:", condition, conditions)
        if not is_finite_number(dose):
            raise InputError(f"doses[{condition!r}] must be a finite number, not {dose!r}.")
        require_non_negative(**{f"doses[{condition!r}]": dose})
    if missing := [condition for condition in conditions if condition not in doses]:
        raise InputError(f"doses has no value for {missing[0]!r}. Give 0 for no drug.")
    if len(set(doses.values())) < 2:
        raise InputError(
            f"Every condition has the dose {max(doses.values()):g}. Give at least two doses, such "
            "as 0 for the recordings without the drug."
        )
    return {qualify_name(DOSE, condition): float(doses[condition]) for condition in conditions}
