"""Priors in every form that users give: NumPyro distributions, or their short forms in TOML."""

import inspect
import io
import math
import numbers
import reprlib
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import numpyro.distributions as dist

from cardiax._text import decode_text
from cardiax._validation import require_known
from cardiax.errors import InputError
from cardiax.problem.joint_prior import Marginal, parse_joint_prior
from cardiax.problem.prior_support import Bounds, get_support, has_unmasked_parts

POSTERIOR_SUFFIX = ".nc"


@dataclass(frozen=True)
class MissingPrior:
    """A prior that has a description and no density.

    It is one of a loaded posterior whose class, written in Python, is not in the file, or that of
    a blocked parameter at one dose.
    """

    description: str


@runtime_checkable
class EarlierFit(Protocol):
    """A `Posterior`, which this package cannot import."""

    def to_priors(self) -> dict[str, Any]: ...


type Prior = dist.Distribution | Marginal | MissingPrior
type Priors = Mapping[Any, Any] | EarlierFit | str | PathLike[str]
"""The argument `priors` of `Problem`."""


class Family(NamedTuple):
    """A short form of a prior.

    Attributes:
        build: Makes the distribution from the numbers.
        usage: What the numbers must be, for error messages.
        is_valid: Tests the numbers.
    """

    build: Callable[..., dist.Distribution]
    usage: str
    is_valid: Callable[..., bool]

    @property
    def argument_count(self) -> int:
        return len(inspect.signature(self.is_valid).parameters)


FAMILIES = {
    "uniform": Family(dist.Uniform, "[low, high] with low < high", lambda low, high: low < high),
    "log_uniform": Family(
        dist.LogUniform, "[low, high] with 0 < low < high", lambda low, high: 0 < low < high
    ),
    "normal": Family(dist.Normal, "[mean, SD] with SD > 0", lambda mean, sd: sd > 0),
    "folded_normal": Family(
        lambda center, sd: dist.FoldedDistribution(dist.Normal(center, sd)),
        "[centre, SD] with SD > 0",
        lambda center, sd: sd > 0,
    ),
    "half_normal": Family(dist.HalfNormal, "one scale > 0", lambda scale: scale > 0),
    "log_normal": Family(
        dist.LogNormal, "[mean, SD] of the logarithm, SD > 0", lambda mean, sd: sd > 0
    ),
    "gamma": Family(
        dist.Gamma, "[shape, rate], both > 0", lambda shape, rate: shape > 0 and rate > 0
    ),
}


def resolve_priors(priors: Priors | None) -> dict[str, Any]:
    """Convert `priors` to a dict by parameter name, in the forms that `parse_prior` takes."""
    if priors is None:
        return {}
    if isinstance(priors, EarlierFit):
        return priors.to_priors()
    if isinstance(priors, str | PathLike):
        priors = read_priors(priors)
    if not isinstance(priors, Mapping):
        raise InputError(
            "priors must be a dict by parameter name, a posterior or the path of a TOML file, not "
            f"a {type(priors).__name__}."
        )
    resolved: dict[str, Any] = {}
    for key, prior in priors.items():
        names = key if isinstance(key, tuple) else (key,)
        if not _are_names(names):
            raise InputError(
                f"priors has the key {key!r}, which is neither a parameter's name nor a tuple of "
                "them."
            )
        for name in names:
            if name in resolved or names.count(name) > 1:
                raise InputError(f"priors has two priors for {name}. Remove one.")
        resolved |= parse_joint_prior(key, prior).split() if names is key else {key: prior}
    return resolved


def read_priors(path: str | PathLike[str]) -> dict[Any, Any]:
    """Read priors by parameter name or, if they are joint, by a tuple of names.

    Args:
        path: A TOML file with lines such as `tau_in = { uniform = [0.1, 1] }`.
    """
    path = Path(path)
    if path.suffix == POSTERIOR_SUFFIX:
        raise InputError(f"{path.name} is not a TOML file. Give a posterior as cx.load(path).")
    text = io.StringIO(decode_text(path.read_bytes()), newline=None).read()
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path.name} is not valid TOML: {error}. Write each prior like "
            'tau_in = { uniform = [0.1, 1] }, and quote a name such as "tau_in[drug]".'
        ) from error
    joint_tables = table.pop("joint") if isinstance(table.get("joint"), list) else []
    priors: dict[Any, Any] = {}
    for name, prior in [*_flatten_dotted_names(table), *map(_read_joint_table, joint_tables)]:
        if name in priors:
            raise InputError(f"{path.name} has two priors for {name}. Remove one.")
        priors[name] = prior
    return priors


def _read_joint_table(table: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
    names = table.pop("parameters", None) if isinstance(table, dict) else None
    if not (isinstance(names, list) and _are_names(names) and len(table) == 1):
        raise InputError(
            'Each [[joint]] table takes parameters = ["a", "b"] and one family, such as '
            "multivariate_normal = [means, covariance]."
        )
    return tuple(names), table


def _are_names(names: Iterable[Any]) -> bool:
    return all(isinstance(name, str) for name in names)


def _flatten_dotted_names(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    # TOML parses a name such as `ina.gNa` as a table within a table.
    for name, value in table.items():
        if isinstance(value, Mapping) and value and not _is_family(value):
            yield from ((f"{name}.{key}", prior) for key, prior in _flatten_dotted_names(value))
        else:
            yield name, value


def _is_family(table: Mapping[str, Any]) -> bool:
    # The values decide, because a constant may have the name of a family, as `ikr.gamma` has.
    if len(table) > 1:
        return False
    ((key, arguments),) = table.items()
    family = FAMILIES.get(_normalize_family_name(key))
    takes_number = family is not None and family.argument_count == 1
    return isinstance(arguments, list) or (takes_number and not isinstance(arguments, Mapping))


def _normalize_family_name(family_name: str) -> str:
    return family_name.lower().replace("-", "_")


def parse_prior(name: str, specification: Any) -> Prior | float:
    """Convert a prior in any accepted form to a distribution, or to the number that fixes it.

    Args:
        name: The parameter's name in error messages.
        specification: A NumPyro distribution, a family such as `{"uniform": [0, 1]}`, or a number.
    """
    if isinstance(specification, Marginal | MissingPrior):
        return specification
    if isinstance(specification, Mapping) and len(specification) == 1:
        ((family_name, arguments),) = specification.items()
        return _build_from_family(name, family_name, arguments)
    if isinstance(specification, dist.Distribution):
        if specification.shape() or specification.support.is_discrete:
            raise InputError(
                f"The prior of {name} must be on one continuous number. Give a joint prior under "
                "a tuple of names."
            )
        return specification
    if getattr(specification, "shape", None) == ():
        specification = specification.item()
    if is_finite_number(specification):
        return float(specification)
    raise InputError(
        f"The prior of {name} is {reprlib.repr(specification)}. Give a NumPyro distribution, a "
        "family such as {'uniform': [0.1, 1]}, or a number to fix it."
    )


def get_prior_bounds(prior: Prior | float) -> Bounds:
    """Return the lowest and the highest value that `prior` allows, or NaN if they are unknown."""
    if isinstance(prior, MissingPrior):
        return math.nan, math.nan
    if isinstance(prior, Marginal):
        low, high = prior.joint.bounds[prior.index].tolist()
        return low, high
    return get_support(prior) if isinstance(prior, dist.Distribution) else (prior, prior)


def validate_distribution(name: str, prior: dist.Distribution | Marginal) -> None:
    """Reject a distribution that cannot be fitted with. A stored posterior may still hold one.

    Args:
        name: The parameter's name in error messages.
        prior: A result of `parse_prior`.
    """
    distribution = prior.joint.distribution if isinstance(prior, Marginal) else prior
    if not isinstance(distribution, dist.Distribution):
        return  # An estimate from draws is proper by construction.
    if not _is_proper(distribution):
        raise InputError(
            f"The prior of {name}, {type(distribution).__name__}, must have both a normalized "
            "density and a sampler, since every method starts from its draws. Give a wide proper "
            "prior, such as {'log_uniform': [0.001, 1000]}."
        )
    if has_unmasked_parts(distribution):
        raise InputError(
            f"The prior of {name} combines parts with different bounds, for which NumPyro's "
            "density is wrong in compiled code. Give a mixture its support=, and fold only a "
            "distribution whose bounds are symmetric about 0."
        )
    low, high = get_prior_bounds(prior)
    if not low < high:
        raise InputError(
            f"The prior of {name} has the bounds {low:g} and {high:g}. Check its numbers, and "
            "that any transform is monotonic on the support of its base distribution."
        )


def _is_proper(prior: dist.Distribution) -> bool:
    if isinstance(prior, dist.TransformedDistribution | dist.Independent):
        return _is_proper(prior.base_dist)
    has_sampler = type(prior).sample is not dist.Distribution.sample
    return has_sampler and not isinstance(prior, dist.MaskedDistribution)  # as from `mask(False)`


def _build_from_family(name: str, family_name: str, arguments: Any) -> dist.Distribution:
    family_name = _normalize_family_name(str(family_name))
    require_known(f"family for the prior of {name}:", family_name, FAMILIES)
    family = FAMILIES[family_name]
    values = list(arguments) if isinstance(arguments, list | tuple) else [arguments]
    is_complete = len(values) == family.argument_count and all(map(is_finite_number, values))
    if not (is_complete and family.is_valid(*values)):
        raise InputError(
            f"The {family_name} prior of {name} takes {family.usage}, not {arguments!r}."
        )
    return family.build(*map(float, values))


def is_finite_number(value: Any) -> bool:
    """Test whether `value` is one finite, real number."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def describe_prior(prior: Prior) -> str:
    """Format `prior` as it would be written in NumPyro, such as `Uniform(0.1, 1)`."""
    if isinstance(prior, MissingPrior):
        return prior.description
    if isinstance(prior, Marginal):
        return repr(prior)
    arguments = [f"{np.asarray(getattr(prior, name)):.6g}" for name in prior.arg_constraints]
    if not isinstance(prior, dist.LogNormal | dist.LogUniform) and hasattr(prior, "base_dist"):
        arguments.insert(0, describe_prior(prior.base_dist))
    return f"{type(prior).__name__}({', '.join(arguments)})"
