"""Priors as JSON: a NumPyro class and the arguments of its constructor, or an estimate's arrays.

The keys here are the file format: never rename one.
"""

import inspect
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from cardiax.problem.bijection import Bijection
from cardiax.problem.gaussian_mixture import GaussianMixture
from cardiax.problem.joint_density import EstimatedDensity
from cardiax.problem.joint_prior import JointPrior, Marginal
from cardiax.problem.priors import MissingPrior, Prior, describe_prior
from cardiax.problem.triangular_map import TriangularMap

CLASSES: dict[str, type] = {
    name: value
    for module in (dist, transforms)
    for name, value in vars(module).items()
    if inspect.isclass(value) and issubclass(value, dist.Distribution | transforms.Transform)
}
"""The only classes that a file can name."""
ATTRIBUTE_NAMES = {"base_distribution": "base_dist"}
"""The constructor arguments that NumPyro keeps under another name."""
REDUNDANT_ARGUMENTS = ("covariance_matrix", "precision_matrix")
"""`MultivariateNormal` takes only one of these and `scale_tril`."""
ESTIMATE_SCHEMA: dict[str, tuple[type, tuple[str, ...]]] = {
    "bijection": (Bijection, ("origin", "width", "bound_count", "is_logarithmic")),
    "transport": (
        TriangularMap,
        (
            "has_two_bounds",
            "mean",
            "sd",
            "limits",
            "order",
            "factor_indices",
            "coefficients",
            "residual_sd",
        ),
    ),
    "mixture": (GaussianMixture, ("weight", "mean", "whitening")),
}
CODEC_ERRORS = AssertionError, AttributeError, KeyError, TypeError, ValueError

type Record = dict[str, Any]


def encode_priors(priors: Mapping[str, Prior]) -> dict[str, Record]:
    """Encode the `priors` of a problem by name.

    The first parameter of a joint prior holds it, and each of its parameters names that one.
    """
    records = {name: encode_prior(prior) for name, prior in priors.items()}
    holders: dict[JointPrior, str] = {}
    for name, prior in priors.items():
        if isinstance(prior, Marginal):
            holder = holders.setdefault(prior.joint, name)
            records[name] |= {"joint_holder": holder, "joint_index": prior.index}
    for joint, name in holders.items():
        records[name]["joint"] = _encode_joint(joint)
    return records


def decode_priors(records: Mapping[str, Record]) -> dict[str, Prior]:
    """Invert `encode_priors`, whose result `records` is."""
    priors = {name: decode_prior(record) for name, record in records.items()}
    joints = {name: _decode_joint(x["joint"]) for name, x in records.items() if "joint" in x}
    for name, record in records.items():
        if joint := joints.get(record.get("joint_holder", "")):
            priors[name] = Marginal(joint, record["joint_index"])
    return priors


def encode_prior(prior: Prior) -> Record:
    """Return the description of `prior` and, if that rebuilds it exactly, its distribution."""
    return {"description": describe_prior(prior), "distribution": _encode_distribution(prior)}


def decode_prior(record: Mapping[str, Any]) -> Prior:
    """Invert `encode_prior`.

    Args:
        record: Its result. If NumPyro cannot rebuild it, only the description is kept.
    """
    distribution = _decode_distribution(record["distribution"])
    return MissingPrior(record["description"]) if distribution is None else distribution


def _encode_joint(joint: JointPrior) -> Record:
    record = {"names": joint.names, "label": joint.label, "bounds": joint.bounds.tolist()}
    if not isinstance(joint.distribution, EstimatedDensity):
        return record | {"distribution": _encode_distribution(joint.distribution)}
    estimate = {
        part: {key: getattr(getattr(joint.distribution, part), key).tolist() for key in keys}
        for part, (_, keys) in ESTIMATE_SCHEMA.items()
    }
    return record | {"estimate": estimate}


def _decode_joint(record: Record) -> JointPrior | None:
    if "estimate" in record:
        parts = {
            part: part_type(**{key: np.array(record["estimate"][part][key]) for key in keys})
            for part, (part_type, keys) in ESTIMATE_SCHEMA.items()
        }
        distribution = EstimatedDensity(**parts)
    elif (distribution := _decode_distribution(record["distribution"])) is None:
        return None
    names = tuple(record["names"])
    return JointPrior(names, distribution, np.array(record["bounds"]), record["label"])


def _encode_distribution(distribution: Any) -> Record | None:
    try:
        record = _encode_value(distribution)
        if _are_equal(_decode_value(record), distribution):
            return record
    except CODEC_ERRORS:
        pass  # The class, or one that it holds, is not NumPyro's.
    return None


def _decode_distribution(record: Record | None) -> Any:
    try:
        return _decode_value(record)
    except CODEC_ERRORS:
        return None  # Another version of NumPyro may have other classes or arguments.


def _encode_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return {"items": [_encode_value(item) for item in value]}
    if type(value) not in CLASSES.values():
        return None if value is None else np.asarray(value, dtype=float).tolist()
    arguments = {}
    for name in inspect.signature(type(value)).parameters:
        if name == "reinterpreted_batch_ndims":  # The one argument that must stay an integer.
            arguments[name] = value.reinterpreted_batch_ndims
        elif name not in ("validate_args", *REDUNDANT_ARGUMENTS):
            argument = getattr(value, ATTRIBUTE_NAMES.get(name, name))
            if argument is not constraints.real:  # The default domain of a transform.
                arguments[name] = _encode_value(argument)
    return {"class": type(value).__name__, "arguments": arguments}


def _decode_value(record: Any) -> Any:
    if isinstance(record, list):
        return np.array(record, dtype=float)
    if not isinstance(record, Mapping):
        return record
    if "items" in record:
        return [_decode_value(item) for item in record["items"]]
    arguments = {name: _decode_value(value) for name, value in record["arguments"].items()}
    return CLASSES[record["class"]](**arguments)


def _are_equal(first: Any, second: Any) -> bool:
    # NumPyro derives some leaves in the caller's precision, which may be single.
    is_close = jax.tree.map(lambda x, y: np.allclose(x, y, rtol=1e-6, atol=0), first, second)
    return jax.tree.all(is_close)
