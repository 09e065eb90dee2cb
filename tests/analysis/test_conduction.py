"""Conduction velocities against closed forms, published values and an independent solver."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import cardiax as cx

MITCHELL_SCHAEFFER = cx.models.mitchell_schaeffer
FENTON_KARMA = cx.models.fenton_karma

NAGUMO = cx.Model(
    # `jnp.array` of scalars fails unless the cable evaluates the field one node at a time.
    lambda y, p, current: {"u": p.k * jnp.array([y.u, 1 - y.u, y.u - p.a]).prod() + current},
    initial={"u": 0.0},
    params={"k": 1.0, "a": 0.1},
)

MITCHELL_SCHAEFFER_TEXT = """
[[model]]
membrane.V = -80
membrane.h = 1

[engine]
time = 0 in [ms] bind time
pace = 0 bind pace

[membrane]
u = (V + 80) / 100
i_stim = -40 * engine.pace
dot(V) = 100 * (h * u^2 * (1 - u) / 0.3 - u / 6) - i_stim
    in [mV]
dot(h) = if(V < -67, (1 - h) / 120, -h / 150)

[[protocol]]
1 10 1 500 0
"""


def compute_nagumo_velocity(k, a, diffusivity=0.001):
    return 1000 * np.sqrt(diffusivity * k / 2) * (1 - 2 * np.asarray(a))


def solve_paced_reference(params, cycle_length, beat_count):
    """Return each beat's velocity in a Mitchell-Schaeffer cable that a current paces, by SciPy."""
    p = MITCHELL_SCHAEFFER.with_nominal(params)
    node_count = 200
    is_stimulated = np.arange(node_count) < 20

    def compute_rates(time, state, current):
        u, h = state.reshape(2, -1)
        diffusion = 0.001 * np.diff(u, 2, prepend=u[0], append=u[-1]) / 0.01**2
        du = h * u**2 * (1 - u) / p["tau_in"] - u / p["tau_out"] + diffusion
        dh = np.where(u < p["u_gate"], (1 - h) / p["tau_open"], -h / p["tau_close"])
        return np.append(du + current * is_stimulated, dh)

    events = [lambda time, state, current, node=node: state[node] - 0.5 for node in (90, 150)]
    for event in events:
        event.direction = 1
    state = np.repeat([0.0, 1.0], node_count)
    velocities = []
    for _ in range(beat_count):
        for interval, current in [((0, 1), 1.0), ((1, cycle_length), 0.0)]:
            solution = solve_ivp(
                compute_rates,
                interval,
                state,
                "RK23",
                interval[1:],
                events=events,
                args=(current,),
                rtol=1e-4,
            )
            state = solution.y[:, -1]
        (near,), (far,) = solution.t_events
        velocities.append(1000 * 0.6 / (far - near))
    return np.array(velocities)


def test_velocity_matches_nagumo_front():
    k = np.array([0.3, 1, 5, 20, 100])[:, None]
    a = np.array([0.05, 0.25, 0.4])
    velocity = cx.compute_conduction_velocity(NAGUMO, params={"k": k, "a": a})
    assert velocity.shape == (15, 1)
    assert velocity[:, 0] == pytest.approx(compute_nagumo_velocity(k, a).ravel(), rel=0.01)


def test_velocity_is_nan_for_retreating_or_standing_front():
    assert np.isnan(cx.compute_conduction_velocity(NAGUMO, params={"a": [0.5, 0.6]})).all()


@pytest.mark.parametrize(
    ("model", "expected"), [("mitchell-schaeffer", 33.9), ("fenton-karma", 28.1)]
)
def test_velocity_of_nominal_model_matches_reference(model, expected):
    assert cx.compute_conduction_velocity(model).item() == pytest.approx(expected, rel=0.03)


@pytest.mark.slow
def test_velocity_of_squid_axon_matches_hodgkin_and_huxley():
    # Their axon has a radius of 238 um and 35.4 ohm cm, and conducts at 18.8 m/s at 18.5 C.
    diffusivity = 1000 * 0.0238 / (2 * 35.4)
    velocity = cx.compute_conduction_velocity(
        "hodgkin-huxley",
        params={"temperature": 18.5},
        diffusivity=diffusivity,
        dx=0.1,
        positions=(9, 15),
    )
    assert velocity.item() == pytest.approx(1880, rel=0.015)


@pytest.mark.slow
def test_velocity_converges_with_grid():
    expected = compute_nagumo_velocity(2.0, 0.1)
    errors = [
        abs(cx.compute_conduction_velocity(NAGUMO, params={"k": 2.0}, dx=dx).item() / expected - 1)
        for dx in (0.02, 0.01, 0.005)
    ]
    assert errors[1] < errors[0] / 2
    assert errors[2] < min(errors[1] / 2, 1e-3)


@pytest.mark.parametrize("factor", [0.25, 4])
def test_velocity_scales_with_square_root_of_diffusivity(factor):
    default = cx.compute_conduction_velocity(MITCHELL_SCHAEFFER)
    scaled = cx.compute_conduction_velocity(MITCHELL_SCHAEFFER, diffusivity=0.001 * factor)
    assert scaled == pytest.approx(default * factor**0.5, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "params"),
    [
        (
            MITCHELL_SCHAEFFER,
            {"tau_in": [0.1, 0.1, 5, 5], "tau_out": [1, 100, 40, 100], "tau_close": 1000},
        ),
        (FENTON_KARMA, {"tau_d": 0.05, "tau_v_plus": [[1], [200]], "u_c": [0.01, 0.3]}),
    ],
)
def test_velocity_is_converged_at_corners_of_default_priors(model, params):
    default = cx.compute_conduction_velocity(model, params=params)
    assert np.isfinite(default).all()
    assert default == pytest.approx(
        cx.compute_conduction_velocity(model, None, params, dx=0.0025), rel=0.02
    )


@pytest.mark.slow
def test_paced_velocity_matches_scipy():
    expected = solve_paced_reference({}, 340, 6)[-2:].mean()
    velocity = cx.compute_conduction_velocity(MITCHELL_SCHAEFFER, [340]).item()
    assert expected < 30  # well below the velocity at rest
    assert velocity == pytest.approx(expected, rel=0.015)


def test_paced_velocity_falls_with_rate_and_is_nan_at_block():
    (velocity,) = cx.compute_conduction_velocity(MITCHELL_SCHAEFFER, [2000, 500, 300, 200])
    assert velocity[0] == pytest.approx(
        cx.compute_conduction_velocity(MITCHELL_SCHAEFFER).item(), rel=0.002
    )
    assert velocity[0] > velocity[1] > velocity[2]
    assert np.isnan(velocity[3])


@pytest.mark.slow
def test_paced_velocity_tracks_waves_slower_than_the_cycle():
    params = {"tau_open": 40, "tau_close": 20}
    short_cable = cx.compute_conduction_velocity(MITCHELL_SCHAEFFER, [120], params)
    long_cable = cx.compute_conduction_velocity(
        MITCHELL_SCHAEFFER, [120], params, positions=(0.9, 9)
    )
    assert 9 / long_cable.item() > 0.24  # seconds in transit, or two cycles
    assert long_cable == pytest.approx(short_cable, rel=0.01)


def test_paced_velocity_averages_alternating_beats():
    # Successive beats differ by over 20% at this rate.
    measure = partial(cx.compute_conduction_velocity, MITCHELL_SCHAEFFER, [240])
    assert measure(beats=30) == pytest.approx(measure(beats=31), rel=0.04)


@pytest.mark.slow
def test_oscillating_cell_has_velocity_only_when_overdriven():
    measure = partial(cx.compute_conduction_velocity, "morris-lecar", params={"EL": -5.0})
    assert np.isnan(measure()).all()
    assert np.isnan(measure([200, 60])).tolist() == [[True, False]]


def test_velocity_is_nan_for_cell_that_cannot_conduct():
    velocity = cx.compute_conduction_velocity(MITCHELL_SCHAEFFER, [1000], {"tau_in": [0.3, 2]})
    assert np.isnan(velocity[:, 0]).tolist() == [False, True]


def test_velocity_warns_of_divergence():
    with pytest.warns(RuntimeWarning, match="1 of 2 cables diverged"):
        velocity = cx.compute_conduction_velocity(MITCHELL_SCHAEFFER, params={"tau_in": [0.3, 0]})
    assert np.isnan(velocity[:, 0]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cycle_lengths": [0.5]}, "from 20 to 60,000, but it contains 0.5"),
        ({"cycle_lengths": []}, "number of cycle lengths"),
        ({"cycle_lengths": [[300]]}, "one-dimensional"),
        ({"cycle_lengths": "fast"}, "real numbers"),
        ({"params": {"tau_inn": 1}}, "Did you mean 'tau_in'"),
        ({"params": {"tau_in": np.nan}}, r"params\['tau_in'\] is NaN"),
        ({"params": {"tau_in": [1, 2], "tau_out": [1, 2, 3]}}, "broadcast together"),
        ({"diffusivity": 0}, "diffusivity must be a positive"),
        ({"diffusivity": 0.1}, "positions must start at 3.79 cm"),
        ({"dx": 0.1}, "dx must be at most 0.0316 cm"),
        ({"dx": 1e-6}, "more than 20,000 nodes"),
        ({"positions": (1.5, 0.9)}, "positions must increase"),
        ({"positions": 1}, "two distances"),
        ({"beats": 2}, "beats must be"),
        ({"cycle_lengths": [1000] * 100, "dx": 0.001}, r"the limit is 1e\+12"),
    ],
)
def test_velocity_rejects_invalid_arguments(arguments, message):
    with pytest.raises(cx.InputError, match=message):
        cx.compute_conduction_velocity(MITCHELL_SCHAEFFER, **arguments)


def test_velocity_rejects_model_outside_its_span():
    with pytest.raises(cx.InputError, match="span="):
        cx.compute_conduction_velocity(replace(NAGUMO, initial={"u": -80.0}))


@pytest.mark.slow
def test_imported_model_conducts_like_its_built_in_form(tmp_path):
    pytest.importorskip("myokit")
    path = tmp_path / "cell.mmt"
    path.write_text(MITCHELL_SCHAEFFER_TEXT)
    model = cx.load_model(path)
    assert model.linearised
    assert model.switches
    expected = cx.compute_conduction_velocity(MITCHELL_SCHAEFFER, [400])
    assert cx.compute_conduction_velocity(model, [400]) == pytest.approx(expected, rel=0.01)
