"""The driver's budgets, checkpoints and refinement, on plain densities."""

import time
from dataclasses import replace

import numpy as np
import pytest

from cardiax.checks import MAX_NUMERICAL_SHIFT, Status
from cardiax.errors import InputError
from cardiax.inference import budgets
from cardiax.inference.driver import Run, use_device
from cardiax.inference.samplers import mode_search
from cardiax.inference.samplers.abc_smc import AbcSmc
from cardiax.inference.samplers.ensemble_mcmc import EnsembleMcmc
from cardiax.inference.samplers.mode_search import ModeSearch
from cardiax.inference.samplers.randomized_map import RandomizedMap
from cardiax.inference.samplers.tempered_smc import TemperedSmc
from cardiax.inference.samplers.tolerances import LikelihoodSchedule, QuantileSchedule
from cardiax.inference.stage import Stage

SEARCH = [ModeSearch(), ModeSearch()]
ENSEMBLE = [*SEARCH, RandomizedMap(), EnsembleMcmc(256)]
SAMPLERS = {
    "ensemble": ENSEMBLE,
    "surrogate": [*SEARCH, RandomizedMap(), EnsembleMcmc(256, surrogate_cost=0)],
    "smc": [*SEARCH, RandomizedMap(), TemperedSmc(256)],
    "abc_with_search": [*SEARCH, AbcSmc(200, LikelihoodSchedule())],
    "abc_with_tolerance": [AbcSmc(200, QuantileSchedule(tolerance=1.0))],
}


@pytest.mark.parametrize("samplers", SAMPLERS.values(), ids=SAMPLERS)
def test_run_resumes_after_budget_with_same_draws(run_samplers, banana, samplers, tmp_path):
    path = tmp_path / "checkpoint"
    expected = run_samplers(banana.density, samplers).draws
    # The first limit stops the search, and the second the last stage.
    for limit in (1, 0.9 * expected.info["simulations"]):
        partial = run_samplers(banana.density, samplers, max_simulations=limit, checkpoint=path)
        if partial.status is Status.COMPLETE:  # The last step can cross the second limit.
            assert limit > 1
        else:
            assert partial.status is Status.BUDGET_EXHAUSTED
            assert partial.draws.checks[0].name == "completion"

    resumed = run_samplers(banana.density, samplers, checkpoint=path)
    assert resumed.status is Status.COMPLETE
    np.testing.assert_array_equal(resumed.draws.z, expected.z)
    assert resumed.draws.info["simulations"] == expected.info["simulations"]


def test_run_counts_simulations_of_search(run_samplers, gaussian):
    samplers = SAMPLERS["abc_with_search"]
    search_count = run_samplers(gaussian.density, SEARCH).draws.info["simulations"]
    info = run_samplers(gaussian.density, samplers).draws.info
    assert search_count > 0
    assert info["simulations"] == search_count + sum(info["generations"]["simulations"])


def test_budget_stops_search_and_returns_its_best_fit(run_samplers, banana):
    complete_count = run_samplers(banana.density, SEARCH).draws.info["simulations"]
    draws, status, *_ = run_samplers(banana.density, ENSEMBLE, max_simulations=1)
    assert status is Status.BUDGET_EXHAUSTED
    assert draws.info["simulations"] < complete_count
    assert "best fit so far" in draws.checks[0].message
    np.testing.assert_allclose(draws.points.mean(axis=0), draws.modes.z[0], atol=0.01)


def test_time_budget_abandons_step_and_resumes(run_samplers, banana, monkeypatch, tmp_path):
    path = tmp_path / "checkpoint"
    expected = run_samplers(banana.density, SEARCH).draws
    take_step = ModeSearch.step
    finished_iterations = []

    def expire_in_third_step(sampler, density, state, rng):
        if state.iteration == 2:
            patch.setattr(time, "monotonic", lambda: 1e12)
        result = take_step(sampler, density, state, rng)
        finished_iterations.append(state.iteration)
        return result

    with monkeypatch.context() as patch:
        patch.setattr(ModeSearch, "step", expire_in_third_step)
        result = run_samplers(banana.density, SEARCH, max_seconds=1e6, checkpoint=path)
    assert result.status is Status.BUDGET_EXHAUSTED
    assert finished_iterations == [0, 1]
    resumed = run_samplers(banana.density, SEARCH, checkpoint=path).draws
    np.testing.assert_array_equal(resumed.z, expected.z)


def test_costly_search_previews_and_resumes(run_samplers, banana, monkeypatch, tmp_path):
    path = tmp_path / "checkpoint"
    expected = run_samplers(banana.density, SEARCH).draws
    monkeypatch.setattr(mode_search, "MAX_COST_WITHOUT_PREVIEW", 0)
    preview = run_samplers(banana.density, SEARCH, max_simulations=1, checkpoint=path).draws
    assert preview.info["simulations"] == mode_search.PREVIEW_DRAW_COUNT
    assert "best fit so far" in preview.checks[0].message
    resumed = run_samplers(banana.density, SEARCH, checkpoint=path).draws
    np.testing.assert_array_equal(resumed.z, expected.z)


def test_time_budget_without_first_step_is_refused(run_samplers, banana, monkeypatch):
    monkeypatch.setattr(budgets, "MIN_FIRST_STEP_TIMEOUT", 0)
    with pytest.raises(InputError, match="no fit yet"):
        run_samplers(banana.density, SEARCH, max_seconds=1e-9)


def test_interrupt_in_search_keeps_its_work(run_samplers, banana, monkeypatch, tmp_path):
    path = tmp_path / "checkpoint"
    expected = run_samplers(banana.density, ENSEMBLE).draws
    take_step = ModeSearch.step
    iterations = []

    def interrupt_once(sampler, density, state, rng):
        iterations.append(state.iteration)
        if len(iterations) == 4:
            raise KeyboardInterrupt
        return take_step(sampler, density, state, rng)

    monkeypatch.setattr(ModeSearch, "step", interrupt_once)
    assert run_samplers(banana.density, ENSEMBLE, checkpoint=path).status is Status.INTERRUPTED
    resumed = run_samplers(banana.density, ENSEMBLE, checkpoint=path).draws
    assert iterations[:5] == [0, 1, 2, 3, 3]
    np.testing.assert_array_equal(resumed.z, expected.z)


@pytest.mark.parametrize(("progress", "line_count"), [(True, 1), (None, 0), (False, 0)])
def test_progress_without_terminal_is_plain_lines(
    run_samplers, gaussian, capsys, monkeypatch, progress, line_count
):
    monkeypatch.setattr("cardiax.inference.progress.LINE_INTERVAL_SECONDS", 1e6)
    run_samplers(gaussian.density, SEARCH, progress=progress)
    assert capsys.readouterr().err == "searching: 0%, 0 s, 0 simulations\n" * line_count


def test_default_budget_stops_open_ended_sampler(run_samplers, gaussian, monkeypatch):
    monkeypatch.setattr(budgets, "DEFAULT_STAGE_COST", 1)
    monkeypatch.setattr(budgets, "MIN_SIMULATIONS_PER_PARTICLE", 1)
    assert run_samplers(gaussian.density, ENSEMBLE).status is Status.BUDGET_EXHAUSTED


def test_checkpoint_rejects_other_data_settings_and_seed(run_samplers, gaussian, tmp_path):
    path = tmp_path / "checkpoint"
    density = gaussian.density
    run_samplers(density, ENSEMBLE, max_simulations=1, checkpoint=path)
    for arguments in [
        (replace(density, observed=density.observed + 1e-12), ENSEMBLE),
        (density, [*ENSEMBLE[:-1], EnsembleMcmc(256, draw_count=100)]),
        (density, ENSEMBLE, 1),
    ]:
        with pytest.raises(InputError, match="other data, priors, settings or seed"):
            run_samplers(*arguments, checkpoint=path)


def test_checkpoint_rejects_other_file_format(run_samplers, gaussian, tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("not an archive")
    with pytest.raises(InputError, match="not a checkpoint"):
        run_samplers(gaussian.density, ENSEMBLE, checkpoint=path)


def test_refinement_removes_second_order_error(gaussian):
    def get_density(resolution):
        error = np.array([0, 3 / resolution.level**2])
        return replace(gaussian.density, observed=gaussian.density.observed + error)

    stages = [Stage(sampler, get_density) for sampler in ENSEMBLE]
    with use_device():
        result = Run(stages, 0, {}, refines_numerics=True).run_stages()
    assert result.refinement_level > 1
    assert result.draws.info["numerical_shift"] <= MAX_NUMERICAL_SHIFT
    errors = result.draws.points.mean(axis=0) - gaussian.mean
    assert np.abs(errors / np.sqrt(np.diag(gaussian.covariance))).max() < 0.35
