"""The joint Ising model of electrodes and stimulus: p(z) = exp(z'Jz) / Z, z in {0, 1}^n."""

from dataclasses import dataclass

import numpy as np
import scipy
from jaxtyping import Float

from cardiax._validation import require_count, require_known, to_float_array
from cardiax.errors import InputError
from cardiax.sensors.binned import MAX_BINS, Binned, require_binned
from cardiax.sensors.decoder import Decoder
from cardiax.sensors.enumeration import compute_log_weights, enumerate_states, require_enumerable
from cardiax.sensors.objective import Objective
from cardiax.sensors.patterns import PatternCounts

JOINT_METHODS = ("exact", "pseudolikelihood", "flow")
MAX_JOINT_ELECTRODES = 2048
_MAX_AUTO_EXACT_ELECTRODES = 15  # An exact fit is fast up to this size.


@dataclass(frozen=True, eq=False)
class Ising:
    """The distribution p(z) = exp(z'Jz) / Z of binary electrodes and a binary stimulus.

    Attributes:
        couplings: The symmetric matrix J, with the fields on its diagonal and the stimulus last.
    """

    couplings: Float[np.ndarray, "unit unit"]

    def __post_init__(self) -> None:
        couplings = to_float_array("couplings", self.couplings)
        _validate_couplings(couplings)
        object.__setattr__(self, "couplings", couplings.copy())

    @property
    def decoder(self) -> Decoder:
        """The log odds of a stimulus given the electrodes. It needs no partition function."""
        return Decoder(2 * self.couplings[-1, :-1], self.couplings[-1, -1])

    @property
    def log_partition(self) -> float:
        """log Z, by enumeration of all states."""
        return float(scipy.special.logsumexp(compute_log_weights(self.couplings)))

    @property
    def probabilities(self) -> Float[np.ndarray, " state"]:
        """The probabilities of the states 0...00, 0...01, 0...10 and so on."""
        return scipy.special.softmax(compute_log_weights(self.couplings))

    def sample(self, bins: int, *, seed: int = 0) -> Binned:
        """Draw independent, exact samples.

        Args:
            bins: The number of samples.
            seed: The random seed.
        """
        require_count("bins", bins, 1, MAX_BINS)
        probabilities = self.probabilities
        state_index = np.random.default_rng(seed).choice(len(probabilities), bins, p=probabilities)
        states = enumerate_states(len(self.couplings))[state_index]
        return Binned(states[:, :-1], states[:, -1])


def fit_ising(
    data: Binned,
    *,
    shift: float = 0.0,
    method: str = "auto",
    gamma: float = 0.0,
    ridge: float | None = None,
) -> Ising:
    """Fit the joint model of activity and stimulus. A constant electrode gets no couplings.

    Args:
        data: The recording.
        shift: The activity at t is paired with the stimulus at t + `shift` ms.
        method: "exact" (maximum likelihood over all states), "pseudolikelihood" or "flow"
            (minimum probability flow). "auto" is exact up to 15 electrodes, and pseudolikelihood
            above.
        gamma: The exponent of the class weights, as for `decode`.
        ridge: The coefficient of the penalty, as for `decode`.
    """
    require_binned(data)
    require_known("method", method, ("auto", *JOINT_METHODS))
    if method == "auto":
        is_small = len(data.electrodes) <= _MAX_AUTO_EXACT_ELECTRODES
        method = "exact" if is_small else "pseudolikelihood"
    return fit_joint_model(PatternCounts.from_binned(data, shift), method, Objective(gamma, ridge))


def fit_joint_model(data: PatternCounts, method: str, objective: Objective) -> Ising:
    """Fit the joint model to pattern counts.

    Args:
        data: The training data.
        method: One of `JOINT_METHODS`.
        objective: The class weights and the penalty.
    """
    if method == "exact":
        require_enumerable(data.electrode_count)
    if data.electrode_count > MAX_JOINT_ELECTRODES:
        raise InputError(
            f"method={method!r} takes at most {MAX_JOINT_ELECTRODES:,} electrodes, not "
            f'{data.electrode_count:,}. Take a subset, or decode with method="logistic".'
        )
    from cardiax.sensors.lbfgs import fit_couplings  # Deferred: it imports JAX and Optax.

    return Ising(fit_couplings(data, method, objective))


def _validate_couplings(couplings: np.ndarray) -> None:
    if couplings.ndim != 2 or not couplings.shape[0] == couplings.shape[1] > 1:
        fault = f"its shape is {couplings.shape}"
    elif not np.isfinite(couplings).all():
        fault = f"it holds {couplings[~np.isfinite(couplings)][0]}"
    elif not np.allclose(couplings, couplings.T):
        asymmetry = np.abs(couplings - couplings.T).max()
        fault = f"it differs from its transpose by up to {asymmetry:g}. Pass (J + J.T) / 2"
    else:
        return
    raise InputError(
        f"couplings must be a finite, symmetric matrix of 2 rows or more, but {fault}."
    )
