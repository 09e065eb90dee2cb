"""Coverage of the bands, and the speed of the default one.

python benchmarks/bands.py logistic   how often each band contains the true growth curve
python benchmarks/bands.py coverage   the default band's coverage of new curves
python benchmarks/bands.py speed      the default band of 20,000 curves
"""

import time
import timeit
from concurrent.futures import ProcessPoolExecutor

import click
import numpy as np

from cardiax.curves.bands import METHODS, band
from cardiax.curves.calibrated import compute_calibrated_limits
from cardiax.curves.depth import compute_envelope, is_within_limits
from cardiax.curves.envelopes import compute_min_rank_sample_size, compute_pointwise_limits

LEVEL = 0.95
PRIOR_SD = 0.25

LOGISTIC_PARAMS = {"r": 1.0, "K": 1000.0, "X0": 100.0}
OBSERVATION_TIMES = np.linspace(0, 10, 26)
PREDICTION_TIMES = np.linspace(0, 10, 101)
LOGISTIC_NOISE_SD = 30.0
METROPOLIS_STEP_COUNT = 8
PROPOSAL_SCALE = 1.1
PUBLISHED_COVERAGE = {"pointwise": "80%", "depth": "96.4%"}

VOLTAGE_NOISE_SD_MV = 2
PARAMETER_JITTER_SD = 0.02
POOL_SIZE = 40_000
TEST_CURVE_COUNT = 2000


@click.group(help=__doc__)
def main() -> None:
    pass


def compute_logistic_curves(log_ratios: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Evaluate logistic growth curves.

    Args:
        log_ratios: The logarithms of r, K and optionally X0, relative to their true values.
        times: The sample times.
    """
    log_ratios = np.atleast_2d(log_ratios)
    log_ratios = np.pad(log_ratios, [(0, 0), (0, len(LOGISTIC_PARAMS) - log_ratios.shape[1])])
    params = np.array(list(LOGISTIC_PARAMS.values())) * np.exp(log_ratios)
    rate, capacity, initial = params.T[..., None]
    return initial / (1 + (1 - initial / capacity) * np.expm1(-rate * times))


def sample_logistic_posterior(dimension: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Simulate a data set, and draw independent curves from its posterior.

    Each is the last state of its own Metropolis chain, whose proposal is the Laplace approximation.

    Args:
        dimension: The number of unknown parameters.
        count: The number of curves.
        rng: The source of the noise and the proposals.
    """
    from scipy.optimize import least_squares

    true_values = np.zeros(dimension)
    data = rng.normal(compute_logistic_curves(true_values, OBSERVATION_TIMES), LOGISTIC_NOISE_SD)

    def compute_residuals(log_ratios: np.ndarray) -> np.ndarray:
        errors = compute_logistic_curves(log_ratios, OBSERVATION_TIMES) - data
        return np.hstack([errors / LOGISTIC_NOISE_SD, log_ratios / PRIOR_SD])

    mode = least_squares(lambda x: compute_residuals(x[None])[0], true_values, method="lm")
    cholesky_factor = np.linalg.cholesky(np.linalg.inv(mode.jac.T @ mode.jac))
    states = np.zeros((count, dimension))
    log_weights = np.full(count, -np.inf)
    for noise in rng.normal(size=(METROPOLIS_STEP_COUNT, count, dimension)):
        proposals = mode.x + PROPOSAL_SCALE * noise @ cholesky_factor.T
        squared_residuals = np.sum(compute_residuals(proposals) ** 2, axis=1)
        proposal_log_weights = (np.sum(noise**2, axis=1) - squared_residuals) / 2
        is_accepted = np.log(rng.uniform(size=count)) < proposal_log_weights - log_weights
        states[is_accepted] = proposals[is_accepted]
        log_weights[is_accepted] = proposal_log_weights[is_accepted]
    return compute_logistic_curves(states, PREDICTION_TIMES)


def run_logistic_study(dimension: int, set_count: int) -> str:
    """Return a table row with each method's coverage of the true curve, and its relative width.

    Args:
        dimension: The number of unknown parameters.
        set_count: The number of simulated data sets.
    """
    rng = np.random.default_rng(dimension)
    true_curve = compute_logistic_curves(np.zeros(dimension), PREDICTION_TIMES)[0]
    is_covered = []
    widths = []
    for _ in range(set_count):
        curves = sample_logistic_posterior(dimension, 1000, rng)
        assert compute_min_rank_sample_size(curves, LEVEL) <= len(curves)
        limits = [compute_limits(curves, LEVEL) for compute_limits in METHODS.values()]
        is_covered.append([is_within_limits(true_curve, lower, upper) for lower, upper in limits])
        widths.append([np.mean(upper - lower) for lower, upper in limits])
    mean_widths = np.mean(widths, axis=0)
    relative_widths = mean_widths / mean_widths[list(METHODS).index("pointwise")]
    columns = [
        f"{coverage:.1%} ({width:.2f})"
        for coverage, width in zip(np.mean(is_covered, axis=0), relative_widths, strict=True)
    ]
    return f"| {', '.join(list(LOGISTIC_PARAMS)[:dimension])} | {' | '.join(columns)} |"


@main.command("logistic")
@click.option("--sets", "set_count", default=1000, help="Data sets for each row.")
def report_logistic_coverage(set_count: int) -> None:
    """The fraction of bands that contain the true curve, and their width relative to pointwise."""
    start = time.perf_counter()
    print(f"| unknowns | {' | '.join(METHODS)} |")
    print("|---" * (len(METHODS) + 1) + "|", flush=True)
    with ProcessPoolExecutor(2) as pool:
        print(*pool.map(run_logistic_study, (2, 3), (set_count, set_count)), sep="\n")
    print("| published |", " | ".join(PUBLISHED_COVERAGE.get(name, "") for name in METHODS), "|")
    print(f"\n{time.perf_counter() - start:.0f} s")


def simulate_spike_pools(count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Simulate Hodgkin-Huxley voltages from a fit's Laplace approximation, and with jitter.

    Args:
        count: The number of curves of each kind.
        rng: The source of the parameter draws.
    """
    import jax
    import jax.numpy as jnp

    import cardiax as cx

    model = cx.models.hodgkin_huxley
    positive_names = ("gNa", "gK", "gL", "C")
    names = (*positive_names, "VNa", "VK", "VL")
    nominal = np.zeros(len(names))

    def simulate_voltage(changes: np.ndarray) -> jax.Array:
        params = {}
        for name, change in zip(names, changes, strict=True):
            factor = jnp.exp(change) if name in positive_names else 1 + change
            params[name] = model.params[name] * factor
        protocol = cx.Clamp([5, 40], [10, 0])
        return cx.simulate(model, protocol, params, np.linspace(0, 50, 501)).voltage

    with jax.enable_x64(True):
        jacobian = np.asarray(jax.jacfwd(simulate_voltage)(nominal)) / VOLTAGE_NOISE_SD_MV
        covariance = np.linalg.inv(jacobian.T @ jacobian + np.eye(len(names)) / PRIOR_SD**2)
        fitted = rng.multivariate_normal(nominal, covariance, count).T
        jittered = rng.normal(0, PARAMETER_JITTER_SD, (len(names), count))
        return {
            "spikes, fitted": np.asarray(simulate_voltage(fitted)),
            "spikes, jittered": np.asarray(simulate_voltage(jittered)),
        }


def evaluate_calibrated_band(curves: np.ndarray, test_curves: np.ndarray) -> list[float]:
    """Return the coverage, the mean width, and whether the band is in the envelope and the range.

    Args:
        curves: The curves that the band is computed from.
        test_curves: The curves that its coverage is measured on.
    """
    limits = np.array(compute_calibrated_limits(curves, LEVEL))
    return [
        is_within_limits(test_curves, *limits).mean(),
        np.ptp(limits, axis=0).mean(),
        is_within_limits(limits, *compute_envelope(curves)).all(),
        is_within_limits(limits, curves.min(), curves.max()).all(),
    ]


@main.command("coverage")
@click.option("--sets", "set_count", default=200, help="Sets of curves for each row.")
def report_calibrated_coverage(set_count: int) -> None:
    """The default band, computed from a subset of 40,000 curves and tested on 2,000 others."""
    rng = np.random.default_rng(0)
    pools = {"logistic": sample_logistic_posterior(2, POOL_SIZE, rng)}
    pools |= simulate_spike_pools(POOL_SIZE, rng)
    print("| curves | number | covered | width | inside the envelope | inside the overall range |")
    print("|---" * 6 + "|")
    for name, pool in pools.items():
        pointwise_width = np.ptp(compute_pointwise_limits(pool, LEVEL), axis=0).mean()
        for count in (200, 1000, 5000):
            results = []
            for _ in range(set_count):
                sample = pool[rng.permutation(len(pool))[: count + TEST_CURVE_COUNT]]
                results.append(evaluate_calibrated_band(sample[:count], sample[count:]))
            coverage, width, in_envelope, in_range = np.mean(results, axis=0)
            print(
                f"| {name} | {count:,} | {coverage:.1%} | {width / pointwise_width:.2f} "
                f"| {in_envelope:.0%} | {in_range:.0%} |",
                flush=True,
            )


@main.command("speed")
@click.option("--curves", "count", default=20_000, help="The number of curves of 501 points.")
def report_speed(count: int) -> None:
    """The minimum time of three runs on random walks."""
    curves = np.random.default_rng(0).normal(size=(count, 501)).cumsum(axis=1)
    print(f"band: {min(timeit.repeat(lambda: band(curves), number=1, repeat=3)):.2f} s")


if __name__ == "__main__":
    main()
