"""The parameters of a problem: their names in each condition, and their priors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from cardiax._validation import require_known, require_positive
from cardiax.errors import InputError
from cardiax.models.model import Values
from cardiax.problem.joint_prior import group_marginals
from cardiax.problem.priors import Prior, get_prior_bounds, parse_prior


@dataclass(frozen=True, eq=False)
class Parameter:
    """One scalar of a problem.

    Attributes:
        name: Such as `tau_r` or, for the value in one condition, `tau_r[drug]`.
        prior: Its distribution, or the number at which it is fixed.
        condition: The condition that it applies to, or None if it is shared.
    """

    name: str
    prior: Prior | float
    condition: str | None = None

    @property
    def base_name(self) -> str:
        return strip_condition(self.name, self.condition)


def get_base_name(name: str) -> str:
    """Strip the condition from a `name` of file format 1, in which brackets hold nothing else."""
    return name.partition("[")[0]


def qualify_name(base_name: str, condition: str | None) -> str:
    """Return the name of a parameter in one condition, such as `tau_r[drug]`.

    Args:
        base_name: The name in the model.
        condition: The condition's name.
    """
    return f"{base_name}[{condition}]"


def find_condition(name: str, conditions: Collection[str]) -> str | None:
    """Return the condition that a parameter applies to, or None if it is shared.

    Args:
        name: The parameter's name. Brackets alone do not decide, since `g[Na]` may be a model's.
        conditions: The conditions of its problem.
    """
    return next((x for x in conditions if name.endswith(qualify_name("", x))), None)


def strip_condition(name: str, condition: str | None) -> str:
    """Invert `qualify_name`.

    Args:
        name: A parameter's name.
        condition: The result of `find_condition`.
    """
    return name if condition is None else name.removesuffix(qualify_name("", condition))


def select_condition[T](
    values: Mapping[str, T], condition: str | None, conditions: Collection[str] = ()
) -> dict[str, T]:
    """Give the parameters of one condition their base names.

    Args:
        values: Any values by parameter name.
        condition: The condition to select, or None for the trials of a fit that has no conditions.
        conditions: The parameters of any others among these are omitted.
    """
    return {
        strip_condition(name, condition): value
        for name, value in values.items()
        if find_condition(name, conditions) in (None, condition)
    }


def require_unambiguous_names(base_names: Collection[str], conditions: Collection[str]) -> None:
    """Reject names for which `find_condition` would return another condition than their own.

    Args:
        base_names: The parameters, without conditions.
        conditions: The conditions of their problem.
    """
    for name in base_names:
        if condition := find_condition(name, conditions):
            raise InputError(
                f"The parameter {name!r} reads as a value in the condition {condition!r}. "
                "Rename that condition."
            )
    for own_condition in conditions:
        other_conditions = set(conditions) - {own_condition}
        if condition := find_condition(qualify_name("", own_condition), other_conditions):
            raise InputError(
                f"In a parameter's name, the condition {own_condition!r} reads as {condition!r}. "
                "Rename one of them."
            )


def build_parameters(
    defaults: Values, overrides: Values, conditions: Collection[str] = ()
) -> dict[str, Parameter]:
    """Give each parameter its prior.

    Args:
        defaults: The default prior or value of every parameter, by name.
        overrides: The user's priors. One for `a` holds for every `a[...]` that has none.
        conditions: The conditions of the problem.
    """
    base_names = {
        name: strip_condition(name, find_condition(name, conditions)) for name in defaults
    }
    known_names = dict.fromkeys([*base_names.values(), *defaults])
    for name, specification in overrides.items():
        prefix, _, suffix = name.rpartition(".")
        if name not in known_names and prefix in known_names:
            # TOML parses `a = { normal = 3 }` as it does `a.normal = 3`. Raise the family's error.
            parse_prior(prefix, {suffix: specification})
        require_known("parameter", name, known_names)
    parameters = {}
    for name, default in defaults.items():
        specification = overrides.get(name, overrides.get(base_names[name], default))
        parameters[name] = Parameter(name, parse_prior(name, specification))
    # This raises an error if a joint prior on `a` has been copied to each `a[...]`.
    group_marginals({name: parameter.prior for name, parameter in parameters.items()})
    return assign_conditions(parameters, conditions)


def assign_conditions(
    parameters: Mapping[str, Parameter], conditions: Collection[str]
) -> dict[str, Parameter]:
    """Set the `condition` of each parameter from its name.

    Args:
        parameters: The parameters by name.
        conditions: The conditions of their problem.
    """
    return {
        name: replace(parameter, name=name, condition=find_condition(name, conditions))
        for name, parameter in parameters.items()
    }


def require_differences(parameters: Mapping[str, Parameter]) -> None:
    """Reject a parameter that is to differ, but is fixed at one value in all the conditions.

    Args:
        parameters: Those of a problem, by name.
    """
    priors_by_name: dict[str, list[Prior | float]] = {}
    for parameter in parameters.values():
        if parameter.condition is not None:
            priors_by_name.setdefault(parameter.base_name, []).append(parameter.prior)
    for name, priors in priors_by_name.items():
        if all(isinstance(prior, float) and prior == priors[0] for prior in priors):
            raise InputError(
                f"{name} is fixed, so it cannot differ. Give it a prior, or its known value in "
                f"each condition under the name {qualify_name(name, 'CONDITION')!r}."
            )


def validate_noise_prior(parameter: Parameter) -> None:
    """Reject a noise `parameter` that can be negative or, if it is a fraction, above 1."""
    if isinstance(parameter.prior, float):
        require_positive(**{parameter.name: parameter.prior})
    low, high = get_prior_bounds(parameter.prior)
    if low < 0:
        raise InputError(
            f"The prior of {parameter.name} allows negative values. Use a half-normal."
        )
    if parameter.name.rpartition(".")[2] == "white_share" and high > 1:
        raise InputError(
            f"white_share is a fraction, but can reach {high:g}. Keep it within 0 to 1."
        )
