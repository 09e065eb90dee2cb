"""The public methods: seeds, budgets, interruptions, checkpoints, checks and invalid input."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import cardiax as cx
from cardiax._parallel import batches
from cardiax.checks import Status
from cardiax.inference.driver import Run
from cardiax.inference.optima import Optima, Optimum

slow = pytest.mark.slow
METHODS = [cx.fit, pytest.param(partial(cx.nuts, draws=2000), marks=slow), cx.abc_smc]


@pytest.mark.parametrize("method", METHODS)
def test_draws_depend_on_seed_and_not_on_core_count(line, method, monkeypatch):
    expected = method(line.problem, seed=1)["slope"]
    assert not np.array_equal(method(line.problem, seed=2)["slope"], expected)
    monkeypatch.setattr(batches, "get_core_count", lambda: 3)
    np.testing.assert_array_equal(method(line.problem, seed=1)["slope"], expected)


class StepCounter:
    """Counts the driver's steps, and raises `KeyboardInterrupt` after `limit` of them."""

    def __init__(self, monkeypatch):
        self.reset()
        take_step = Run._take_step

        def take_counted_step(run):
            if self.count == self.limit:
                raise KeyboardInterrupt
            take_step(run)
            self.count += 1

        monkeypatch.setattr(Run, "_take_step", take_counted_step)

    def reset(self, limit=None):
        self.count = 0
        self.limit = limit


@pytest.mark.parametrize("method", METHODS)
def test_interrupted_run_returns_draws_and_resumes_identically(line, method, monkeypatch, tmp_path):
    path = tmp_path / "checkpoint"
    steps = StepCounter(monkeypatch)
    expected = method(line.problem)

    steps.reset(limit=steps.count - 1)
    with pytest.warns(cx.FitWarning) as caught:
        interrupted = method(line.problem, checkpoint=path)
    assert interrupted.status is Status.INTERRUPTED
    assert "interrupted" in str(caught[0].message)
    assert abs(interrupted["slope"].mean() - line.mean[1]) < 2 * line.sd[1]
    with pytest.raises(cx.InputError, match="other data, priors, settings or seed"):
        method(line.problem, seed=5, checkpoint=path)

    steps.reset()
    np.testing.assert_array_equal(method(line.problem, checkpoint=path)["slope"], expected["slope"])
    assert steps.count == 1
    assert not path.exists()


@pytest.mark.parametrize("budget", [{"max_simulations": 4000}, {"max_seconds": 1e-9}])
@pytest.mark.parametrize("method", [cx.fit, cx.abc_smc])
def test_budget_ends_run_with_warning(line, method, budget):
    with pytest.warns(cx.FitWarning) as caught:
        posterior = method(line.problem, **budget)
    assert posterior.status is Status.BUDGET_EXHAUSTED
    assert "budget" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert "FAILED" in str(posterior.summary())
    assert posterior.info["simulations"] < 8000


@slow
def test_budget_ends_warmup_of_plain_nuts(line):
    with pytest.warns(cx.FitWarning):
        posterior = cx.nuts(line.problem, start={}, warmup=100_000, max_simulations=500)
    assert any("warm-up" in failure for failure in posterior.failures)
    assert posterior.info["simulations"] < 20_000


def test_hybrid_stops_after_unfinished_abc(line):
    with pytest.warns(cx.FitWarning, match="stopped after ABC"):
        assert not cx.hybrid(line.problem, max_seconds=1e-9).ok


@slow
@pytest.mark.parametrize("change", ["noise", "data", "priors", "equations", "solver"])
def test_checkpoint_rejects_changed_problem(line, change, tmp_path):
    path = tmp_path / "checkpoint"
    with pytest.warns(cx.FitWarning):
        cx.fit(line.problem, max_seconds=1e-9, checkpoint=path)
    sweep = line.data.sweeps[0]
    changes = {
        "noise": {"noise": "student-t"},
        "data": {"data": cx.Sweep(sweep.time, sweep.voltage + 1e-9, sweep.protocol)},
        "priors": {"priors": {"sigma": 0.3, "slope": {"normal": [0, 1.1]}}},
        # At the prior's median, slope = 0, these equations have the same solution.
        "equations": {"model": replace(line.model, field=lambda y, p, _: {"x": 2 * p.slope})},
        "solver": {"solver": cx.Solver("euler")},
    }
    arguments = {"model": line.model, "data": line.data, "priors": {"sigma": 0.3}}
    with pytest.raises(cx.InputError, match="other data"):
        cx.fit(cx.Problem(**arguments | changes[change]), checkpoint=path)


@slow
def test_checkpoint_resumes_in_another_process(tmp_path):
    script = """
import sys
import cardiax as cx
data = cx.synthesize("logistic", cx.Stimuli([]), times=[1, 3, 5, 7], sigma=30, solver=cx.Solver())
posterior = cx.abc_smc(
    cx.Problem("logistic", data),
    distance=lambda simulated, observed: abs(simulated - observed).max(),
    search=False,
    checkpoint=sys.argv[1],
    max_simulations=int(sys.argv[2]),
    seed=0,
)
print(len(posterior.generations))
"""

    def count_generations(max_simulations, hash_seed):
        path = tmp_path / "checkpoint"
        command = [sys.executable, "-W", "ignore", "-c", script, path, str(max_simulations)]
        return int(subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": hash_seed}))

    # A new run with a budget of one simulation would stop after its first generation.
    generation_count = count_generations(10_000, hash_seed="1")
    assert count_generations(1, hash_seed="2") == generation_count > 1


def test_fit_notes_posterior_at_prior_bound(line):
    posterior = cx.fit(line.problem.with_priors({"start": {"uniform": [1.2, 5]}}))
    assert posterior.notes == ("start is pressed against the lower bound of its prior, 1.2.",)


def test_fit_fails_if_fixed_sigma_is_too_small(line):
    with pytest.warns(cx.FitWarning, match="sigma is fixed"):
        cx.fit(line.problem.with_priors({"sigma": 0.02}))


@pytest.mark.parametrize("method", [cx.fit, cx.abc_smc])
def test_method_fails_for_misspecified_model(line, method):
    parabola = cx.Sweep(line.data.time, (line.data.time - 2.5) ** 2, cx.Stimuli([]))
    with pytest.warns(cx.FitWarning) as caught:
        method(cx.Problem(line.model, parabola, {"sigma": 0.3}))
    assert any("does not follow" in str(warning.message) for warning in caught)


@slow
@pytest.mark.parametrize("method", [partial(cx.nuts, start={}, warmup=200), cx.abc_smc])
def test_method_refines_its_solver(method):
    model = cx.Model(
        lambda y, p, _: {"x": -p.k * y.x}, initial={"x": 1.0}, params={"k": 0.5}, step=1.0
    )
    time = np.arange(1.0, 13)
    observed = np.exp(-time / 2) + np.random.default_rng(0).normal(0, 0.002, 12)
    data = cx.Sweep(time, observed, cx.Stimuli([]))
    problem = cx.Problem(model, data, {"k": {"log_normal": [0, 1]}, "sigma": 0.002})
    posterior = method(problem)
    assert abs(posterior["k"].mean() - 0.5) < 3 * posterior["k"].std()


def test_optima_prints_parameter_named_like_statistic():
    params = {"starts": 2.5, "log_density": 4.5}
    optimum = Optimum(params, {}, log_density=-1.5, sse=1.0, pseudo_r2=0.5, starts=16)
    rows = [line.split() for line in repr(Optima([optimum])).splitlines()[2:]]
    assert rows == [
        ["log_density", "-1.5"],
        ["pseudo_r2", "0.5"],
        ["starts", "16"],
        ["starts", "2.5"],
        ["log_density", "4.5"],
    ]


NOISE_RECORDING = cx.Recording.from_arrays(np.random.default_rng(0).normal(size=2000), dt=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.with_priors({"slop": 1}), "Did you mean 'slope'"),
        (lambda p: p.with_priors({"slope": {"uniform": [2, 1]}}), "low < high"),
        (lambda p: p.with_priors({"slope": {"unifrom": [1, 2]}}), "Did you mean 'uniform'"),
        (lambda p: p.with_priors({"slope": (1, 2)}), "a number to fix it"),
        (lambda p: p.with_priors({"slope": 1, "start": 0}), "No parameter"),
        (lambda p: p.with_priors({"sigma": {"normal": [1, 1]}}), "negative"),
        (
            lambda p: cx.nuts(p.with_priors({"slope": {"uniform": [0, 1]}}), start={"slope": 2}),
            "excludes its start",
        ),
        (lambda p: cx.fit(p.with_priors({"slope": {"normal": [1e200, 1e199]}})), "stable solve"),
        (lambda p: cx.fit(p, draws=0), "draws must be"),
        (lambda p: cx.fit(p, device="abacus"), "not available to JAX"),
        (lambda p: cx.abc_smc(p, distance="noise", tolerance=1), "no tolerance"),
        (lambda p: cx.abc_smc(p, seed=-1), "seed must be"),
        (lambda p: cx.Problem("fenton-karma", NOISE_RECORDING), "no complete beat"),
        (lambda p: cx.Problem("fenton-karma", [np.zeros(9)]), "cx.read"),
        (lambda p: cx.Problem("fenton-karma", []), "recording"),
        (lambda p: cx.Durations({300: 310}), "shorter than the cycle"),
    ],
)
def test_invalid_input_raises_input_error(line, call, message):
    with pytest.raises(cx.InputError, match=message):
        call(line.problem)
