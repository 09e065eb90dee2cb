"""The convergence diagnostics of Vehtari et al. (2021), computed by ArviZ."""

import numpy as np
from jaxtyping import Float

type Chains = Float[np.ndarray, "chain draw parameter"]

MIN_CHAIN_LENGTH = 4


def compute_bulk_ess(chains: Chains) -> Float[np.ndarray, " parameter"]:
    """Return the bulk effective sample size of each parameter in `chains`."""
    from arviz_stats.base import array_stats

    if chains.shape[1] < MIN_CHAIN_LENGTH:
        return np.zeros(chains.shape[-1])
    is_constant = np.ptp(chains, axis=(0, 1)) == 0  # ArviZ counts these draws as independent.
    return np.where(is_constant, 1.0, array_stats.ess(np.moveaxis(chains, -1, 0)))


def compute_r_hat(chains: Chains) -> Float[np.ndarray, " parameter"]:
    """Return the rank-normalized split R-hat of `chains`. A single chain is first cut in two."""
    from arviz_stats.base import array_stats

    if len(chains) == 1:
        even_length = chains.shape[1] // 2 * 2
        chains = chains[0, :even_length].reshape(2, -1, chains.shape[-1])
    if chains.shape[1] < MIN_CHAIN_LENGTH:
        return np.full(chains.shape[-1], np.nan)
    with np.errstate(all="ignore"):
        return np.asarray(array_stats.rhat(np.moveaxis(chains, -1, 0)))
