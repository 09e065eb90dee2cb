"""Models of many states, whose shared subexpressions are computed once a step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import cardiax as cx
from cardiax.simulation import scan
from cardiax.simulation.hoist import hoist_invariants

ONE_BEAT = cx.Pacing(300, beats=1)
TIMES = np.linspace(0.3, 290, 23)


def build_coupled_model(state_count, stiff=False):
    """Return Mitchell-Schaeffer with added states, whose sum enters every added equation."""
    names = [f"z{index}" for index in range(state_count - 2)]

    def field(y, p, current, gate):
        load = 1e-3 * sum(getattr(y, name) for name in names)
        rates = {
            name: (y.u - getattr(y, name)) * (1 + load) / (5.0 + index)
            for index, name in enumerate(names)
        }
        rates["u"] = y.h * y.u**2 * (1 - y.u) / p.tau_in - y.u / 6 + current - load
        rates["h"] = (1 - gate) * (1 - y.h) / 120 - gate * y.h / 150
        return rates

    return cx.Model(
        field,
        initial={"u": 0.0, "h": 1.0} | dict.fromkeys(names, 0.0),
        params={"tau_in": 0.3},
        switches=lambda y, p: {"gate": y.u - 0.13},
        stiff=tuple(names) if stiff else (),
        stimulus=0.66,
    )


def compute_batch_and_gradient(rule):
    # A new model is traced again, whereas an existing one would reuse its compiled code.
    model = build_coupled_model(5, stiff=True)

    def compute_states(tau_in):
        trace = cx.simulate(model, ONE_BEAT, {"tau_in": tau_in}, TIMES, solver=cx.Solver(rule))
        return jnp.sum(trace.voltage**2), trace.states

    return jax.jit(jax.grad(compute_states, has_aux=True))(jnp.array([0.25, 0.3, 0.35]))


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["midpoint", "events"])
def test_shared_subexpressions_preserve_states_and_gradient(x64, monkeypatch, rule):
    monkeypatch.setattr(scan, "MIN_LARGE_MODEL_STATE_COUNT", 0)
    gradient, states = compute_batch_and_gradient(rule)
    monkeypatch.setattr(scan, "MIN_LARGE_MODEL_STATE_COUNT", np.inf)
    expected_gradient, expected_states = compute_batch_and_gradient(rule)

    assert expected_states["u"].max() > 0.8
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-9)
    for name, expected in expected_states.items():
        np.testing.assert_allclose(states[name], expected, rtol=1e-9, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("stiff", [False, True])
def test_compiled_size_is_linear_in_state_count(stiff):
    def count_additions(state_count):
        model = build_coupled_model(state_count, stiff)
        simulate = jax.jit(lambda params: cx.simulate(model, ONE_BEAT, params, TIMES).states)
        with jax.default_device("cpu"):
            return simulate.lower({"tau_in": 0.3}).compile().as_text().count(" add(")

    assert count_additions(24) < 2.5 * count_additions(12)


def test_shared_subexpressions_distinguish_similar_equations():
    def compute_outputs(scale, x):
        total = sum(jax.nn.softplus(x * factor) for factor in range(1, 6)) / scale
        is_large = total > 1
        keys, _ = lax.sort((x, -x), num_keys=1)
        _, values = lax.sort((x, -x), num_keys=1)
        return [
            (total**2, total**3),
            (jnp.where(is_large, x, 0.0), jnp.where(is_large, 1.0, x)),
            (jnp.copysign(x, 0.0), jnp.copysign(x, -0.0)),
            (keys, values),
        ]

    x = jnp.array([0.7, -2.0, 0.1])
    scale = jnp.asarray(2.0)
    specialized = hoist_invariants(compute_outputs, scale, x, share_subexpressions=True)
    actual = jax.jvp(specialized, (x,), (x,))
    expected = jax.jvp(lambda x: compute_outputs(scale, x), (x,), (x,))

    assert "optimization_barrier" in str(jax.make_jaxpr(specialized)(x))
    np.testing.assert_allclose(jax.tree.leaves(actual), jax.tree.leaves(expected), rtol=1e-5)
