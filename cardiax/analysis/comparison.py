"""Comparison of several posteriors: the cost of each, and how closely they agree."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cardiax._validation import require_known
from cardiax.errors import InputError
from cardiax.posterior.posterior import Posterior
from cardiax.posterior.record import compute_interval, get_weighted_values

type Posteriors = Posterior | Sequence[Posterior] | Mapping[str, Posterior]
"""One posterior, or several. Those in a list are labeled by their methods."""
type LabeledPosteriors = Mapping[str, Posterior]
type Truth = Mapping[str, float]

TABLE_FORMAT: dict[str, Any] = {
    "formatters": {
        "seconds": "{:.1f}".format,
        "simulations": "{:,.0f}".format,
        "ess": "{:.0f}".format,
        "ess_per_second": "{:.1f}".format,
        "coverage": "{:.0%}".format,
        "pseudo_r2": "{:.4f}".format,
    },
    "float_format": "{:.2f}".format,
    "index_names": False,
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Posteriors against a `reference`, over the parameters that all of them infer.

    Attributes:
        methods: A row for each posterior: its `seconds` and `simulations`, its minimum `ess` and
            `ess_per_second`, its `width` relative to the reference's (the geometric mean over the
            parameters), its maximum `distance`, the fraction of true values within its intervals
            (`coverage`), its median `pseudo_r2`, and whether it is `ok`.
        widths: The width of each parameter's interval (row) in each posterior (column).
        distances: Each marginal's Wasserstein distance from the reference's, in the reference's
            SDs. A shift of one SD gives 1, and sampling error about 1.3 / sqrt(ESS).
        covered: Whether each interval contains the true value, if that was given.
    """

    methods: pd.DataFrame
    widths: pd.DataFrame
    distances: pd.DataFrame
    covered: pd.DataFrame | None
    reference: str

    def __repr__(self) -> str:
        return self.methods.to_string(**TABLE_FORMAT)

    def _repr_html_(self) -> str:
        return self.methods.to_html(classes="tex2jax_ignore mathjax_ignore", **TABLE_FORMAT)


def compare(
    posteriors: Posteriors,
    *,
    truth: Truth | None = None,
    reference: str | None = None,
    level: float = 0.95,
) -> Comparison:
    """Compare several fits by cost, interval width, distance from one another and coverage.

    Args:
        posteriors: By name, such as `{"NUTS": cx.nuts(problem), "ABC": cx.abc_smc(problem)}`.
        truth: The values that generated the data, such as `model.params`.
        reference: The posterior that widths and distances are relative to. By default the first.
        level: The probability of the equal-tailed intervals.
    """
    fits = label_posteriors(posteriors)
    if reference is None:
        reference = next(iter(fits))
    require_known("reference", reference, fits)
    names = find_shared_parameters(fits)
    true_values = select_true_values(truth, names)

    def compute_width(fit: Posterior, name: str) -> float:
        return float(np.ptp(compute_interval(fit, name, level)))

    def compute_distance(fit: Posterior, name: str) -> float:
        return _compute_wasserstein_distance(fit, fits[reference], name)

    def contains_truth(fit: Posterior, name: str) -> bool:
        lower, upper = compute_interval(fit, name, level)
        return bool(lower <= true_values[name] <= upper)

    widths = _tabulate_statistic(compute_width, fits, names)
    distances = _tabulate_statistic(compute_distance, fits, names)
    covered = _tabulate_statistic(contains_truth, fits, list(true_values)) if true_values else None

    costs = [_summarize_cost(fit) for fit in fits.values()]
    methods = pd.DataFrame(costs, pd.Index(fits, name="method"))
    with np.errstate(divide="ignore", invalid="ignore"):
        relative_widths = widths.div(widths[reference], axis=0)
        methods["width"] = np.exp(np.log(relative_widths).mean())
    methods["distance"] = distances.max()
    if covered is not None:
        methods["coverage"] = covered.mean()
    methods["pseudo_r2"] = [np.median(fit.stats["pseudo_r2"]) for fit in fits.values()]
    methods["ok"] = [fit.ok for fit in fits.values()]
    return Comparison(methods, widths, distances, covered, reference)


def label_posteriors(posteriors: Posteriors) -> dict[str, Posterior]:
    """Give each posterior a distinct label: its key, or else its method.

    Args:
        posteriors: One posterior, or several in a list, a tuple or a mapping.
    """
    fits: list[Any]
    if isinstance(posteriors, Mapping):
        fits = list(posteriors.values())
    elif isinstance(posteriors, list | tuple):
        fits = list(posteriors)
    else:
        fits = [posteriors]
    _require_posteriors(fits)

    if isinstance(posteriors, Mapping):
        return {str(label): fit for label, fit in posteriors.items()}
    method_counts = Counter(fit.method for fit in fits)
    return {
        fit.method if method_counts[fit.method] == 1 else f"{fit.method} {number}": fit
        for number, fit in enumerate(fits, 1)
    }


def find_shared_parameters(fits: LabeledPosteriors) -> list[str]:
    """Return the names of the parameters that every fit infers.

    Args:
        fits: The posteriors. They must have at least one parameter in common.
    """
    first, *others = fits.values()
    names = [name for name in first.draws if all(name in fit.draws for fit in others)]
    if not names:
        raise InputError(
            f"The posteriors {list(fits)} have no parameter in common. Compare fits of one model."
        )
    return names


def select_true_values(truth: Truth | None, names: Sequence[str]) -> dict[str, float]:
    """Return the true value of each parameter that has one.

    Args:
        truth: Values by name, if any. That of `a` applies to every `a[...]` that has none.
        names: The parameters to look up.
    """
    if not truth:
        return {}
    # A longer key is more specific, so it comes later and replaces a shorter one.
    return {
        name: float(truth[key])
        for name in names
        for key in sorted(truth, key=len)
        if name == key or name.startswith(f"{key}[")
    }


def _require_posteriors(values: Sequence[object]) -> None:
    invalid_types = [type(value).__name__ for value in values if not isinstance(value, Posterior)]
    if values and not invalid_types:
        return
    cause = f"has a value of type {invalid_types[0]}" if invalid_types else "is empty"
    raise InputError(
        f"posteriors {cause}. Give a posterior, or several in a list or a dict, such as "
        "{'NUTS': cx.nuts(problem), 'ABC': cx.abc_smc(problem)}."
    )


def _tabulate_statistic(
    compute_statistic: Callable[[Posterior, str], float],
    fits: LabeledPosteriors,
    names: Sequence[str],
) -> pd.DataFrame:
    columns = {
        label: [compute_statistic(fit, name) for name in names] for label, fit in fits.items()
    }
    return pd.DataFrame(columns, pd.Index(names, name="parameter"))


def _summarize_cost(fit: Posterior) -> dict[str, float]:
    seconds = fit.info.get("seconds", np.nan)
    min_ess = min(fit.ess.values())
    return {
        "seconds": seconds,
        "simulations": fit.info.get("simulations", np.nan),
        "ess": min_ess,
        "ess_per_second": min_ess / seconds,
    }


def _compute_wasserstein_distance(fit: Posterior, reference: Posterior, name: str) -> float:
    """Return the 1-Wasserstein distance between the marginals of `name`, in `reference`'s SDs."""
    from scipy.stats import wasserstein_distance

    values, weights = get_weighted_values(fit, name)
    reference_values, reference_weights = get_weighted_values(reference, name)
    reference_sd = np.sqrt(np.cov(reference_values, aweights=reference_weights))
    if not reference_sd > 0:
        return np.nan
    distance = wasserstein_distance(values, reference_values, weights, reference_weights)
    return float(distance / reference_sd)
