"""Dropping the components of a proposal that no walker stays at, since each slows every move."""

import numpy as np
from jaxtyping import Bool, Float

from cardiax.inference.samplers.mixture import Mixture

MAX_UNPRUNED_COMPONENTS = 8
MIN_COMPONENT_SHARE = 0.005


def drop_unvisited_components(
    mixture: Mixture, history: Float[np.ndarray, "record walker parameter"]
) -> tuple[Mixture, Bool[np.ndarray, " walker"]]:
    """Keep the components that hold `MIN_COMPONENT_SHARE` of the history, if there are many.

    Args:
        mixture: The proposal.
        history: The walkers' positions, which end with the current ones.

    Returns:
        The remaining mixture, and whether each walker is now at a component that was dropped.
    """
    if len(mixture.weight) <= MAX_UNPRUNED_COMPONENTS:
        return mixture, np.zeros(history.shape[1], bool)

    def compute_responsibilities(z: np.ndarray) -> np.ndarray:
        return mixture.compute_responsibilities(mixture.standardize(z))[0]

    is_kept = compute_responsibilities(np.concatenate(history)).mean(axis=0) >= MIN_COMPONENT_SHARE
    kept = mixture.take(np.flatnonzero(is_kept))
    is_stranded = ~is_kept[compute_responsibilities(history[-1]).argmax(axis=1)]
    return kept._replace(weight=kept.weight / kept.weight.sum()), is_stranded
