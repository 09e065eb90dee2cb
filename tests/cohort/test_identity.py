"""The digests that decide whether a stored fit is reused."""

import importlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import cardiax as cx
from cardiax.cohort.config import CohortConfig
from cardiax.inference.identity import compute_digest

RELEASED_COHORT = Path(__file__).parent / "data" / "release_0_1_0"
"""Two cells and their output directory, as cardiax 0.1.0 wrote it, without the figure."""


def compute_config_digest(model, priors=None, method="fit", **options):
    return CohortConfig.from_arguments(model, priors, method, options).compute_digest()


def test_fit_cohort_reuses_directory_of_release_0_1_0(tmp_path):
    directory = shutil.copytree(RELEASED_COHORT, tmp_path / "cohort")
    stored = {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    fixed = {"tau_in": 0.3, "tau_out": 6, "tau_open": 120, "u_gate": 0.13, "sigma": 0.03}
    with pytest.warns(cx.FitWarning):  # 16 draws fail the convergence checks
        cohort = cx.fit_cohort(
            "mitchell-schaeffer",
            directory / "cells",
            fixed | {"tau_close": {"uniform": [100, 200]}},
            out=directory / "results",
            workers=0,
            seed=7,
            draws=16,
            time_unit="ms",
            preset="paper",
            solver=cx.Solver(refine=2),
            max_simulations=1e6,
            device="cpu",
        )
    assert cohort.fitted == ()
    assert dict(cohort.table["seed"]) == {"Rabbit_2": 400177346, "rabbit_1": 2163047849}
    assert {path: path.read_bytes() for path in stored} == stored  # cohort.csv is rewritten
    for cell in cohort:
        expected_mean = cohort.table.at[cell, "tau_close_mean"]
        assert cohort[cell]["tau_close"].mean() == pytest.approx(expected_mean)


def test_config_digest_matches_release_0_1_0():
    """The digest depends on the order of keywords in `read`, `Problem` and the methods."""
    read_options = {"dt": 0.1, "cycle_length": 400, "column": "Vm", "current": 2, "stimulus": 3}
    read_options |= {"sweep": (0, 1), "time_unit": "s", "unit": "mV"}
    problem_options = {"differ": ["g_Na"], "noise": "student-t", "preset": "paper"}
    problem_options |= {"solver": cx.Solver("euler"), "observe": "V", "samples_per_beat": 48}
    abc_options = {"particles": 100, "tolerance": 2, "distance": "sse", "summaries": "spikes"}
    abc_options |= {"search": False, "max_simulations": 1e5, "max_seconds": 60, "device": "cpu"}
    nuts_options = {"draws": 200, "chains": 2, "warmup": 100, "start": {"k": 10}}
    nuts_options |= {"target_accept": 0.8}

    all_options = read_options | problem_options | abc_options
    digests = [
        compute_config_digest("fenton-karma"),
        compute_config_digest("hodgkin-huxley", method="abc_smc", **all_options),
        compute_config_digest("fenton-karma", method="nuts", **nuts_options),
    ]
    assert [digest[:16] for digest in digests] == [
        "f772c94564623949",
        "b1216aabee2381de",
        "89a5c2cca38b0bf7",
    ]


def test_config_digest_depends_on_window_only_if_it_is_given():
    windows = [None, (0, 4000), [0.0, 4000.0], (0, np.inf)]
    digests = [compute_config_digest("fenton-karma", window=window) for window in windows]
    assert digests[0] == compute_config_digest("fenton-karma")
    assert digests[1] == digests[2]
    assert len(set(digests)) == 3


def test_config_digest_changes_with_every_relevant_setting(linear):
    model = linear.model

    def scale_rate(factor):
        return replace(model, field=lambda y, p, current: {"x": factor * p.slope})

    digests = [
        compute_config_digest(model),
        compute_config_digest(scale_rate(2)),
        compute_config_digest(scale_rate(2 + 1e-12)),
        compute_config_digest(replace(model, initial=lambda p: {"x": 1.0})),
        compute_config_digest(replace(model, step=0.5)),
        compute_config_digest(model, priors={"slope": {"normal": [0, 1]}}),
        compute_config_digest(model, priors={"slope": dist.Normal(0, 2)}),
        compute_config_digest(model, priors={"slope": dist.Normal(0, 3)}),
        compute_config_digest(model, method="smc"),
        compute_config_digest(model, dt=1),
        compute_config_digest(model, solver=cx.Solver(refine=2)),
    ]
    assert len(set(digests)) == len(digests)
    assert compute_config_digest(scale_rate(2), draws=None) == digests[1]


def test_config_digest_depends_on_large_array_in_model(linear):
    def build_model(middle_value):
        table = np.ones(5000)
        table[2500] = middle_value
        return replace(linear.model, field=lambda y, p, _: {"x": jnp.mean(p.slope * table)})

    digests = [compute_config_digest(build_model(value)) for value in (1, 1, 2)]
    assert digests[0] == digests[1] != digests[2]


def test_config_digest_depends_on_code_of_imported_distance(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for exponent in ("2", "2", "2.5"):
        source = f"def compute_distance(a, b):\n    return (abs(a - b) ** {exponent}).sum()"
        (tmp_path / "user_distance.py").write_text(source)
        distance = importlib.import_module("user_distance").compute_distance
        digests.append(compute_config_digest("logistic", method="abc_smc", distance=distance))
        del sys.modules["user_distance"]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.slow
def test_config_digest_is_equal_across_processes():
    code = (
        "import dataclasses, numpyro.distributions as dist, cardiax as cx\n"
        "from cardiax.cohort.config import CohortConfig\n"
        "model = dataclasses.replace(cx.models.hodgkin_huxley)\n"
        "priors = {'a': dist.TruncatedNormal(1, 2, low=0)}\n"
        "digest = CohortConfig.from_arguments(model, priors, 'fit', {}).compute_digest()\n"
    )
    namespace = {}
    exec(code, namespace)
    command = [sys.executable, "-c", f"{code}print(digest)"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "7"}, text=True)
    assert output.strip() == namespace["digest"]


def test_compute_digest_distinguishes_types_and_values():
    class Rule(Enum):
        EULER = 1
        MIDPOINT = 2

    class Interval(NamedTuple):
        width: float

    class Window(NamedTuple):
        width: float

    @dataclass
    class Settings:
        rule: Rule

    values = [
        *(1, [1], Interval(1), Interval(2), Window(1)),
        *(Rule.EULER, Rule.MIDPOINT, Settings(Rule.EULER), Settings(Rule.MIDPOINT)),
        *(np.zeros(2), np.zeros((2, 1)), np.ones(2), {("a", "b"): 1}, {("a", "c"): 1}),
    ]
    assert len({compute_digest(value) for value in values}) == len(values)
    assert compute_digest(Interval(1)) == compute_digest(Interval(1.0))
