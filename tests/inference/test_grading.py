"""Steps that are lengthened by phase, from measured error."""

import numpy as np
import pytest

import cardiax as cx
from cardiax.inference.grading import choose_coarsening, select_test_points
from cardiax.inference.optimizers.multistart import Modes
from cardiax.inference.refinement import Resolution, build_solver
from cardiax.inference.samplers.base import Draws
from cardiax.inference.samplers.mode_search import build_laplace_mixture
from cardiax.simulation.schedule import build_stimulus
from cardiax.simulation.solver import GradedSolver


def test_graded_solver_lengthens_each_phase_and_keeps_the_charge():
    model = cx.models.fenton_karma
    solver = GradedSolver(coarsening=(1, 2, 3, 4, 6))
    pieces = build_stimulus(model, cx.Pacing(100, beats=2), solver)
    times = np.array([0.5, 1.5, 3, 6, 12, 50, 100.5, 199])
    steps = pieces.step[pieces.start.searchsorted(times) - 1]
    np.testing.assert_allclose(steps, [0.1, 0.1, 0.2, 1.5, 2, 3, 0.1, 3])
    assert np.diff(pieces.start) @ pieces.current[:-1] == pytest.approx(2 * model.stimulus)


def test_step_that_the_user_chose_is_not_lengthened():
    solver = cx.Solver(step=0.2)
    assert build_solver(solver, Resolution(1, (2, 2, 2, 2, 2))) == solver


def test_coarsening_keeps_the_error_within_its_tolerance(x64):
    data = cx.synthesize("fenton-karma", cx.Pacing(400, beats=3), solver=cx.Solver(), sigma=0.03)
    problem = cx.Problem("fenton-karma", data, {"sigma": 0.03})
    nominal = np.array([[problem.model.params[name] for name in problem.priors]])

    def get_density(coarsening):
        return problem.target(build_solver(problem.solver, Resolution(1, coarsening)))

    default = problem.target()
    z = default.to_coordinates(nominal)
    costs = [default.cost]
    for tolerance in (0.1, 2.0):
        density = get_density(choose_coarsening(get_density, z, tolerance)[0])
        error = density.compute_residuals(z)[1] - default.compute_residuals(z)[1]
        assert np.linalg.norm(error) <= 1.01 * tolerance
        costs.append(density.cost)
    assert costs[0] > costs[1] > costs[2]
    assert costs[2] < costs[0] / 2


def test_search_keeps_steps_that_are_stable_for_most_of_the_prior(x64):
    """A slow cell would allow steps at which a fast one, such as the nominal, is unstable."""
    model = cx.models.mitchell_schaeffer
    slow = {"tau_in": 3.0, "tau_out": 40.0}
    data = cx.synthesize(model, cx.Pacing(500, beats=2), slow, solver=cx.Solver(), sigma=0.03)
    problem = cx.Problem(model, data, {"sigma": 0.03})

    def get_density(coarsening):
        return problem.target(build_solver(problem.solver, Resolution(1, coarsening)))

    density = problem.target()
    optimum = density.to_coordinates(np.array([list((model.params | slow).values())]))
    modes = Modes(optimum, np.zeros(1), np.eye(5)[None], np.ones(1), 0)
    draws = Draws(optimum[None], {}, mode_mixture=build_laplace_mixture(modes, 1), modes=modes)
    factors = {}
    for is_search in (False, True):
        z = select_test_points(density, draws, np.random.default_rng(0), is_search=is_search)
        factors[is_search] = choose_coarsening(get_density, z, 0.25, is_relative=True)[0][-1]
    assert factors[False] == 6
    assert factors[True] * model.step < 4 * model.params["tau_in"]
