from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest

import cardiax as cx

matplotlib.use("agg")

NOISE_SD = 0.1
SLOPE_PRIOR_SD = 5


def compute_rate(p):
    """A module-level function of user code, which must reach the workers by value."""
    return p.slope


LINEAR_MODEL = cx.Model(
    lambda y, p, current: {"x": compute_rate(p)},
    name="line",
    initial={"x": 0.0},
    params={"slope": 0.5},
    priors={"slope": {"normal": [0, SLOPE_PRIOR_SD]}},
    step=1.0,
)


def write_linear_cell(path, slope=1.0, sample_count=12):
    """Write a prepared table of a noisy line, and return its slope's posterior mean and SD."""
    time = np.arange(sample_count) / 2
    voltage = slope * time + NOISE_SD * np.random.default_rng(0).standard_normal(sample_count)
    path.parent.mkdir(parents=True, exist_ok=True)
    table = np.column_stack([np.full(sample_count, 100), time, voltage])
    np.savetxt(path, table, delimiter=",", header="cycle_length,time,u", comments="")
    precision = time @ time / NOISE_SD**2 + 1 / SLOPE_PRIOR_SD**2
    return time @ voltage / NOISE_SD**2 / precision, precision**-0.5


def fit_linear_cohort(cells, model=LINEAR_MODEL, sigma=NOISE_SD, **options):
    return cx.fit_cohort(model, cells, {"sigma": sigma}, **options)


@pytest.fixture(scope="session")
def linear():
    """A model of straight lines, whose posterior has a closed form, and functions to use it."""
    return SimpleNamespace(
        model=LINEAR_MODEL,
        noise_sd=NOISE_SD,
        write_cell=write_linear_cell,
        fit_cohort=fit_linear_cohort,
    )


@pytest.fixture(scope="session")
def linear_cells(tmp_path_factory):
    """A directory of three cells of unequal length, with each one's exact posterior moments."""
    directory = tmp_path_factory.mktemp("cells")
    paths = {
        "=1+1": directory / "=1+1.csv",
        "c2": directory / "c2" / "fast.csv",
        "c10": directory / "c10.csv",
    }
    exact_moments = {
        name: write_linear_cell(path, slope=1 + index, sample_count=12 + index)
        for index, (name, path) in enumerate(paths.items())
    }
    return SimpleNamespace(directory=directory, paths=paths, exact_moments=exact_moments)


@pytest.fixture(scope="session")
def reference_cohort(linear_cells):
    """Those cells as fitted in this process, with the output in their subdirectory `out`."""
    return fit_linear_cohort(linear_cells.directory, out=linear_cells.directory / "out", workers=0)
