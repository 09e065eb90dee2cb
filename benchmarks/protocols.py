"""The ranking of pacing rates, against the narrowing that really adding each rate gives.

Usage: python benchmarks/protocols.py DIRECTORY OUT [MODEL] [RATE_COUNT]

The endocardial series in DIRECTORY is fitted at 400 ms alone, and then with each other rate, or
with the first RATE_COUNT of them. Each fit is saved in OUT, and a later run resumes from there.
With a RATE_COUNT of 0, only the default ranking is timed. MODEL is by default fenton-karma.
"""

import sys
import time
from pathlib import Path

import numpy as np
from real_cells import get_endocardium_paths
from scipy import stats

import cardiax as cx

FITTED_CYCLE_LENGTH_MS = 400
OTHER_CYCLE_LENGTHS_MS = (
    *(500, 160, 240, 200, 300, 130, 180, 260),
    *(320, 150, 220, 190, 280, 120, 170, 140),
)
"""The first four, and the first eight, are spread over the series."""


def load_or_fit(directory, output_directory, model_name, cycle_lengths):
    """Return the default fit of some rates, from its file if an earlier run saved it."""
    path = output_directory / f"{model_name}_{'_'.join(map(str, cycle_lengths))}.nc"
    if not path.exists():
        recordings = [cx.read(x, dt=1) for x in get_endocardium_paths(directory, cycle_lengths)]
        problem = cx.Problem(model_name, recordings)
        cx.fit(problem, seed=0, checkpoint=path.with_suffix(".checkpoint")).save(path)
    return cx.load(path)


def measure_log_widths(posterior):
    """Return the log volume of the model's parameters, and the sum of their log SDs, in nats.

    Both are in the unconstrained coordinates, which the fits share. The first counts correlations.
    """
    names = list(posterior.problem.priors)
    values = np.column_stack([posterior[name].ravel() for name in names])
    z = posterior.problem.space.to_coordinates(values)[:, np.isin(names, [*posterior.model.params])]
    return np.array([np.linalg.slogdet(np.cov(z.T))[1] / 2, np.log(z.std(axis=0)).sum()])


def time_default_ranking(posterior):
    start_time = time.process_time()
    table = cx.rank_protocols(posterior)
    print(table.drop(columns="protocol").round(2).to_string())
    print(f"{len(table)} candidates: {time.process_time() - start_time:.1f} s of CPU", flush=True)


def main(directory, output_directory, model_name="fenton-karma", rate_count=None):
    directory = Path(directory)
    output_directory = Path(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    posterior = load_or_fit(directory, output_directory, model_name, [FITTED_CYCLE_LENGTH_MS])
    time_default_ranking(posterior)
    cycle_lengths = OTHER_CYCLE_LENGTHS_MS[: rate_count and int(rate_count)]
    if not cycle_lengths:
        return

    table = cx.rank_protocols(posterior, list(map(cx.Pacing, cycle_lengths))).sort_index()
    initial_widths = measure_log_widths(posterior)
    narrowings = []
    for cycle_length, row in zip(cycle_lengths, table.itertuples(), strict=True):
        fitted_lengths = [FITTED_CYCLE_LENGTH_MS, cycle_length]
        updated = load_or_fit(directory, output_directory, model_name, fitted_lengths)
        volume, marginal = initial_widths - measure_log_widths(updated)
        narrowings.append((volume, marginal))
        failed_names = [check.name for check in updated.checks if not check.passed]
        print(
            f"{cycle_length} ms: gain {row.information_gain:.1f}, block "
            f"{row.block_probability:.0%}; narrowing of the volume {volume:.1f}, of the SDs "
            f"{marginal:.1f}; sigma {np.median(updated['sigma']):.3f}; failed {failed_names}",
            flush=True,
        )
    for name, values in zip(("volume", "SDs"), np.transpose(narrowings), strict=True):
        correlation = stats.spearmanr(table.information_gain, values).statistic
        print(f"rank correlation with the narrowing of the {name}: {correlation:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
