"""Molecular sensors. Errors and capacities depend on the grid as much as on the molecule."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from cardiax._validation import require_known, require_non_negative, require_positive
from cardiax.errors import InputError
from cardiax.sensors.channel import Sensor, to_grid

OPERATOR_ENERGIES_KT = {"Oid": -17.0, "O1": -15.3, "O2": -13.9, "O3": -9.7}
_RECEPTOR_STATES = ("inactive", "active")

# The dissociation constants of the inactive and the active state.
_TAR_DISSOCIATION_MILLIMOLAR = (0.02, 0.5)
_TSR_DISSOCIATION_MILLIMOLAR = (100, 1e6)
_TSR_TO_TAR_RATIO = 1.4


def lac_repressor(
    grid: ArrayLike | None = None,
    *,
    operator: str | float = "O1",
    polymerases: float = 5000,
    sites: float = 5e6,
) -> Sensor:
    """Model a promoter that senses R repressor tetramers (Garcia and Phillips 2011).

        p(bound | R) = p0 / (1 + p0 + (2 R / sites) exp(-energy)),   p0 = polymerases / sites

    Args:
        grid: The values of R. The default is 0, 1, ..., 100.
        operator: "Oid", "O1", "O2", "O3", or a binding energy in kT.
        polymerases: The number of RNA polymerases.
        sites: The number of non-specific binding sites.
    """
    require_positive(polymerases=polymerases, sites=sites)
    if isinstance(operator, str):
        require_known("operator", operator, OPERATOR_ENERGIES_KT)
        energy = OPERATOR_ENERGIES_KT[operator]
    else:
        energy = operator
    repressors = _resolve_grid(grid, default=np.arange(101))
    logit = np.log(polymerases / sites) - np.log1p(2 * repressors / sites * np.exp(-energy))
    states = ("unbound", "bound")
    return Sensor.from_logit(repressors, logit, states=states, environment="repressors")


def mwc_receptor(
    grid: ArrayLike | None = None,
    *,
    sites: int = 2,
    leak: float = 5e-5,
    k_active: float = 0.0576,
    k_inactive: float = 53.3,
) -> Sensor:
    """Model a Monod-Wyman-Changeux receptor that senses a concentration c.

        logit p(active | c) = log(leak) + sites log((1 + c / k_active) / (1 + c / k_inactive))

    The defaults are those of the nicotinic acetylcholine receptor (Edelstein et al. 1996).

    Args:
        grid: The values of c in µM. The default is 101 points from 0 to 28.5.
        sites: The number of binding sites.
        leak: The odds of the active state without ligand.
        k_active: The dissociation constant of the active state, in µM.
        k_inactive: The dissociation constant of the inactive state, in µM.
    """
    require_positive(sites=sites, leak=leak, k_active=k_active, k_inactive=k_inactive)
    concentration = _resolve_grid(grid, default=np.linspace(0, 28.5, 101))
    logit = np.log(leak) + sites * _compute_binding_energy(concentration, k_active, k_inactive)
    return Sensor.from_logit(
        concentration, logit, states=_RECEPTOR_STATES, environment="concentration (µM)"
    )


def chemotaxis_cluster(
    grid: ArrayLike | None = None,
    *,
    methylation: float = 4.0,
    ambient: float = 0.0,
    flipped: bool = False,
) -> Sensor:
    """Model a cluster of Tar and Tsr receptors that senses an attractant (Keymer et al. 2006).

        logit p(active | c) = -(17.5 + 3.35 ambient) (1 - methylation / 2 + f(c))

    f is the mean free energy of binding at concentration c, so attractant inactivates the cluster.

    Args:
        grid: The values of c in mM. The default is 0 and 141 log-spaced points from 1e-4 to 1e3.
        methylation: The methylation level of a receptor.
        ambient: The ambient concentration in mM, which sets the size of the cluster.
        flipped: Replace f by -f. That is unphysical, but with no methylation it behaves as in
            Wang et al. (2026).
    """
    require_non_negative(methylation=methylation, ambient=ambient)
    concentration = _resolve_grid(grid, default=np.append(0, np.logspace(-4, 3, 141)))
    tar_energy = _compute_binding_energy(concentration, *_TAR_DISSOCIATION_MILLIMOLAR)
    tsr_energy = _compute_binding_energy(concentration, *_TSR_DISSOCIATION_MILLIMOLAR)
    mean_energy = (tar_energy + _TSR_TO_TAR_RATIO * tsr_energy) / (1 + _TSR_TO_TAR_RATIO)
    if flipped:
        mean_energy = -mean_energy
    cluster_size = 17.5 + 3.35 * ambient
    logit = -cluster_size * (1 - methylation / 2 + mean_energy)
    return Sensor.from_logit(
        concentration, logit, states=_RECEPTOR_STATES, environment="attractant (mM)"
    )


def adair(grid: ArrayLike | None = None, *, k: float = 1.0, cooperativity: float = 1.0) -> Sensor:
    """Model two binding sites that sense a ligand concentration x (Adair 1925).

    With u = x / k, the four states have the weights 1, u, u and cooperativity u².

    Args:
        grid: The values of x. The default is 1001 points from 0 to 10 k.
        k: The dissociation constant of one site.
        cooperativity: The extra weight of the doubly bound state. 1 makes the sites independent.
    """
    require_positive(k=k, cooperativity=cooperativity)
    concentration = _resolve_grid(grid, default=np.linspace(0, 10 * k, 1001))
    states = ("empty", "left", "right", "both")
    bound_site_counts = [0, 1, 1, 2]
    log_weights = scipy.special.xlogy(bound_site_counts, concentration[:, None] / k)
    log_weights[:, states.index("both")] += np.log(cooperativity)
    log_probability = scipy.special.log_softmax(log_weights, axis=1)
    return Sensor(concentration, log_probability, states, "ligand (unit of k)")


def _compute_binding_energy(
    concentration: np.ndarray, k_favored: float, k_other: float
) -> np.ndarray:
    """Compute the free energy, in kT, by which one binding site favors one of two states.

    Args:
        concentration: The concentration of the ligand.
        k_favored, k_other: The dissociation constants of the two states, in the same unit.
    """
    return np.log1p(concentration / k_favored) - np.log1p(concentration / k_other)


def _resolve_grid(grid: ArrayLike | None, default: np.ndarray) -> np.ndarray:
    grid = to_grid(default if grid is None else grid)
    if grid[0] < 0:
        raise InputError(
            f"grid starts at {grid[0]:g}, but a count or a concentration cannot be negative. "
            "Start it at 0 or above."
        )
    return grid
