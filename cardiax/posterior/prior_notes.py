"""Notes on the parameters that the data would take beyond their priors, or leave unbounded."""

from collections.abc import Iterator

import numpy as np

from cardiax.posterior.record import PosteriorRecord
from cardiax.problem.hill_block import HillBlock, select_doses
from cardiax.problem.priors import get_prior_bounds

EXPECTED_BOUNDS = {
    ("sigma", "lower"),
    ("smoothing", "lower"),
    ("pulse_scale", "lower"),
    ("pulse_scale", "upper"),
    ("pulse_duration", "lower"),
    ("pulse_duration", "upper"),
    ("correlation_time", "lower"),
    ("correlation_time", "upper"),
    ("white_share", "lower"),
    ("white_share", "upper"),
}
"""The bounds that a good fit may reach."""


def find_prior_conflicts(record: PosteriorRecord) -> Iterator[str]:
    """Describe each parameter of `record` that is at a bound of its prior, or far in a tail.

    Describe each IC50 that lies outside the doses too, since its prior then decides its value.
    """
    for block in record.problem.experiment.blocks:
        yield from _describe_unbracketed_ic50(record, block)
    for name, prior in record.problem.priors.items():
        for side, bound in zip(("lower", "upper"), get_prior_bounds(prior), strict=True):
            if (name.rpartition(".")[2], side) not in EXPECTED_BOUNDS:
                yield from _describe_conflict(record, name, side, bound)


def _describe_unbracketed_ic50(record: PosteriorRecord, block: HillBlock) -> Iterator[str]:
    if block.ic50_name not in record.draws:
        return
    values = record.sample()
    doses = np.array([np.median(dose) for dose in select_doses(values).values()])
    ic50 = np.median(values[block.ic50_name])
    dose = np.clip(ic50, doses[doses > 0].min(), doses.max())
    if dose != ic50:
        low, high = np.quantile(1 - block.compute_fraction(values, dose), [0.025, 0.975])
        side = "above" if ic50 > dose else "below"
        yield (
            f"{block.ic50_name} lies {side} every dose, so it is extrapolated, and may only "
            f"reflect its prior. At a dose of {dose:g} the block is {low:.0%} to {high:.0%}."
        )


def _describe_conflict(
    record: PosteriorRecord, name: str, side: str, bound: float
) -> Iterator[str]:
    sign = 1 if side == "lower" else -1  # An upper bound is the lower bound of the negative.
    prior_values = np.sort(sign * record.prior_draws[name])
    if np.isfinite(bound):
        prior_values = np.append(sign * bound, prior_values)
    quantiles = np.quantile(sign * record.draws[name], [0.025, 0.5])
    prior_probabilities = np.linspace(0, 1, len(prior_values))
    tail_probability, median_probability = np.interp(quantiles, prior_values, prior_probabilities)
    tail_distance, median_distance = quantiles - sign * bound

    # At a bound the posterior is truncated: its tail is much nearer to the bound than its median.
    is_truncated = (
        tail_probability < 0.15 * median_probability and tail_distance < 0.3 * median_distance
    )
    if median_probability < 0.2 and is_truncated:
        yield f"{name} is pressed against the {side} bound of its prior, {bound:g}."
    elif median_probability < 0.001:
        yield f"{name} lies far out in the {side} tail of its prior."
