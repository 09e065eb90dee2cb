"""Reuse of compiled code, and lowering for a GPU."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

import cardiax as cx
from cardiax._parallel import loops
from cardiax.inference.samplers.abc_smc import simulate_batches
from cardiax.inference.samplers.mixture_fitting import fit_mixture
from cardiax.problem.distances import DistanceDensity
from cardiax.problem.log_density import evaluate_batch
from cardiax.simulation import scan

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("method", "kernel_name"),
    [
        (cx.fit, "evaluate_batch"),
        pytest.param(partial(cx.nuts, draws=2000), "run_transition", marks=slow),
        pytest.param(cx.abc_smc, "simulate_batches", marks=slow),
    ],
)
def test_new_data_of_same_shape_compile_nothing(line, method, kernel_name, pop_compilations):
    # Positive control: new equations do compile, on the samplers' threads, and that is detected.
    model = replace(line.model, field=lambda y, p, current: {"x": p.slope})
    method(cx.Problem(model, line.data, {"sigma": 0.3}))
    assert any(kernel_name in message for message in pop_compilations())

    data = cx.synthesize(
        line.model, cx.Stimuli([]), {"slope": 1.0}, line.data.time, sigma=0.2, solver=cx.Solver()
    )
    pop_compilations()
    assert method(cx.Problem(model, data, {"sigma": 0.2, "slope": {"normal": [0, 3]}})).ok
    assert pop_compilations() == []


@slow
def test_density_and_abc_kernels_lower_for_cuda(problems, x64, monkeypatch):
    problem = cx.Problem("fenton-karma", cx.read(problems / "fk.csv"))
    density = problem.target()
    rng = np.random.default_rng(0)
    z = density.sample_prior(rng, 512)
    proposal = fit_mixture(rng, z, np.ones(density.dimension))
    keys = np.zeros((1, 2), "uint32")
    for module in (scan, loops):
        monkeypatch.setattr(module, "get_current_platform", lambda: "gpu")
    abc_kernel = partial(simulate_batches.__wrapped__, 512)
    for function, arguments in [
        (evaluate_batch.__wrapped__, (density, z)),
        (abc_kernel, (DistanceDensity.from_problem(problem), proposal, keys)),
    ]:
        text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
        assert "stablehlo.while" in text
        assert not any(word in text for word in ("callback", "outfeed", "xla_cpu_small_call"))
