"""`simulate`: protocols, batches, derivatives, and composition with JAX transformations."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cardiax as cx

MS = cx.models.mitchell_schaeffer
FK = cx.models.fenton_karma
CAPACITOR = cx.Model(
    lambda y, p, current: {"q": current / p.c}, initial={"q": 0.0}, params={"c": 1.0}
)
"""Its only state is the integral of the current."""
PACING = cx.Pacing(300, beats=2)
TIMES = np.r_[0.7:4:0.5, 4:600:15.3]


@pytest.mark.parametrize("rule", ["euler", "midpoint", "diffrax"])
@pytest.mark.parametrize("biphasic", [False, True])
def test_pulses_deliver_exact_charge(x64, rule, biphasic):
    rng = np.random.default_rng(0)
    for duration in rng.uniform(0.003, 9, 5):
        onsets = np.sort(rng.uniform(0, 50, 6))
        times = np.r_[np.sort(rng.uniform(0, 70, 20)), 80]
        elapsed = times[:, None] - onsets
        net_duration = elapsed.clip(0, duration)
        if biphasic:
            net_duration -= (elapsed - duration).clip(0, duration)

        protocol = cx.Stimuli(onsets, cx.Pulse(0.7, duration, biphasic))
        trace = cx.simulate(CAPACITOR, protocol, times=times, solver=cx.Solver(rule))
        np.testing.assert_allclose(trace.voltage, 0.7 * net_duration.sum(axis=1), atol=1e-9)


def test_late_pulse_delivers_exact_charge_in_single_precision():
    protocol = cx.Stimuli([90_000.123], cx.Pulse(1.0, 0.011))
    trace = cx.simulate(CAPACITOR, protocol, times=[90_010])
    assert trace.voltage[0] == pytest.approx(0.011, rel=1e-5)


@pytest.mark.parametrize(("ramp", "expected"), [(False, [0, 1, 8, 6]), (True, [0, 1.5, 5, 3])])
def test_clamp_delivers_exact_charge(x64, ramp, expected):
    protocol = cx.Clamp([2, 4, 6], [1, 3, -2], ramp=ramp)
    trace = cx.simulate(CAPACITOR, protocol, times=[1.0, 3.0, 6.0, 7.0])
    np.testing.assert_allclose(trace.voltage, expected)


def test_s1s2_appends_one_onset_after_s2():
    assert cx.S1S2(400, 250, beats=3).onsets.tolist() == [0, 400, 800, 1050]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "refine"), [(MS, 8), (FK, 32)])
def test_jacobian_matches_finite_differences_across_exact_switches(x64, model, refine):
    def simulate_voltage(scale_factors, refine):
        params = {
            name: value * scale_factors[..., index]
            for index, (name, value) in enumerate(model.params.items())
        }
        return cx.simulate(model, PACING, params, TIMES, solver=cx.Solver(refine=refine)).voltage

    difference_step = 0.003
    perturbations = difference_step * np.eye(len(model.params))
    upper_voltage = simulate_voltage(1 + perturbations, refine=128)
    lower_voltage = simulate_voltage(1 - perturbations, refine=128)
    expected = (upper_voltage - lower_voltage).T / (2 * difference_step)

    def compute_max_relative_error(refine):
        jacobian = jax.jacrev(simulate_voltage)(np.ones(len(model.params)), refine)
        column_errors = np.linalg.norm(jacobian - expected, axis=0)
        return np.max(column_errors / np.linalg.norm(expected, axis=0))

    assert compute_max_relative_error(refine) < min(0.02, compute_max_relative_error(1) / 2)


def test_gradient_in_initial_state_and_times_matches_closed_form(x64):
    def sum_simulated_growth(x0, times):
        return cx.simulate("logistic", cx.Stimuli([]), {"X0": x0}, times).voltage.sum()

    def sum_exact_growth(x0, times):
        return jnp.sum(1000 / (1 + (1000 / x0 - 1) * jnp.exp(-times)))

    arguments = (80.0, jnp.array([0.33, 2.5]))
    actual = jax.jit(jax.grad(sum_simulated_growth, argnums=(0, 1)))(*arguments)
    expected = jax.jit(jax.grad(sum_exact_growth, argnums=(0, 1)))(*arguments)
    np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), rtol=1e-3)


def test_euler_rejects_differentiation_of_exact_switches():
    def sum_voltage(u_gate):
        trace = cx.simulate(MS, PACING, {"u_gate": u_gate}, TIMES, solver=cx.Solver("euler"))
        return trace.voltage.sum()

    with pytest.raises(cx.InputError, match="wrong derivatives"):
        jax.grad(sum_voltage)(0.13)


@pytest.mark.parametrize("shape", [(3,), (7, 11), (1100,)])
def test_batch_matches_single_simulations(x64, shape):
    tau_in = np.random.default_rng(0).uniform(0.2, 0.4, shape)
    batch = cx.simulate(MS, PACING, {"tau_in": tau_in, "tau_out": 5}, TIMES)
    assert batch.voltage.shape == (*shape, len(TIMES))
    batch_rows = batch["h"].reshape(-1, len(TIMES))
    for index in (0, tau_in.size // 2, tau_in.size - 1):
        single = cx.simulate(MS, PACING, {"tau_in": tau_in.flat[index], "tau_out": 5}, TIMES)
        np.testing.assert_allclose(batch_rows[index], single["h"], atol=1e-11)


def test_simulate_composes_with_jit_vmap_and_grad_under_strict_promotion(x64):
    def sum_voltage(tau_close, delay):
        return cx.simulate(MS, PACING, {"tau_close": tau_close}, TIMES + delay).voltage.sum()

    taus = jnp.array([120.0, 160.0])
    delays = jnp.array([0.0, 3.3])
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(sum_voltage)))(taus, delays)
    for tau, delay, value, slope in zip(taus, np.array(delays), values, slopes, strict=True):
        expected_slope = (sum_voltage(tau + 0.1, delay) - sum_voltage(tau - 0.1, delay)) / 0.2
        assert float(value) == pytest.approx(float(sum_voltage(tau, delay)))
        assert float(slope) == pytest.approx(float(expected_slope), rel=0.05)


def test_simulate_accepts_concrete_batch_inside_jit():
    params = {"tau_in": np.linspace(0.2, 0.4, 70)}

    def scale_voltage(gain):
        return gain * cx.simulate(MS, PACING, params, TIMES).voltage

    np.testing.assert_allclose(jax.jit(scale_voltage)(2.0), scale_voltage(2.0))


@pytest.mark.slow
def test_simulate_runs_inside_numpyro_model():
    import numpyro
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS

    observed = cx.simulate(MS, PACING, {"tau_close": 130.0}, TIMES).voltage

    def sample_observations():
        tau = numpyro.sample("tau", dist.Normal(140, 10))
        voltage = cx.simulate(MS, PACING, {"tau_close": tau}, TIMES).voltage
        numpyro.sample("u", dist.Normal(voltage, 0.03), obs=observed)

    kernel = NUTS(sample_observations, init_strategy=numpyro.infer.init_to_median)
    mcmc = MCMC(kernel, num_warmup=80, num_samples=80, progress_bar=False)
    mcmc.run(jax.random.key(0))
    assert mcmc.get_samples()["tau"].mean() == pytest.approx(130, abs=1)


def test_simulate_uses_caller_precision():
    assert cx.simulate(MS, PACING, times=TIMES).voltage.dtype == np.float32
    with jax.enable_x64(True):
        assert cx.simulate(MS, PACING, times=TIMES).voltage.dtype == np.float64


LAZY_IMPORT_SCRIPT = """
import sys

import cardiax as cx
import cardiax.cli

assert "jax" not in sys.modules

import jax

initial_config = dict(jax.config.values)
for name in ("fit", "simulate", "models"):
    getattr(cx, name)
assert jax.config.values == initial_config
"""


def test_import_is_lazy_and_preserves_jax_config():
    subprocess.run([sys.executable, "-c", LAZY_IMPORT_SCRIPT], check=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cx.simulate("fenton-carma", PACING), "Did you mean 'fenton-karma'"),
        (lambda: cx.simulate(MS, PACING, {"tau_inn": 1}), "Did you mean 'tau_in'"),
        (lambda: cx.simulate(MS, PACING, times=[1, np.nan]), "NaN"),
        (lambda: cx.simulate(MS, PACING, times=[2, 1]), "Sort"),
        (lambda: cx.simulate(MS, PACING, times=[-2, 1]), "times must start at 0 ms.*-2"),
        (lambda: cx.simulate(MS, PACING, times=[1e12]), "in ms"),
        (lambda: cx.simulate(MS, PACING, {"tau_in": [1, 2], "tau_out": [1, 2, 3]}), "broadcast"),
        (lambda: cx.simulate(MS, 300), "protocol"),
        (lambda: cx.Pacing(-1), "positive"),
        (lambda: cx.Stimuli([5, 3]), "increase"),
        (lambda: cx.Stimuli([-5, 3]), "Stimuli.times must start at 0 ms.*-5"),
        (lambda: cx.Clamp([1, 2], [0]), "one current for each"),
        (lambda: cx.Clamp([1, 1], [0, 1]), "Clamp.times must increase"),
        (lambda: cx.Clamp([1, 2], [0, np.inf]), "Clamp.current is infinite"),
        (lambda: cx.Solver("rk4"), "Unknown rule"),
    ],
)
def test_invalid_argument_raises_input_error(call, message):
    with pytest.raises(cx.InputError, match=message):
        call()
