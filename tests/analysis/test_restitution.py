import numpy as np
import pytest

import cardiax as cx
from cardiax.analysis.pacing import MIN_DRAWS_FOR_EARLY_STOPPING

MITCHELL_SCHAEFFER = cx.models.mitchell_schaeffer
FENTON_KARMA = cx.models.fenton_karma


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (
            MITCHELL_SCHAEFFER,
            {400: [247.19] * 2, 350: [231.35] * 2, 310: [215.51] * 2, 275: [163.6, 227.4]},
        ),
        (
            FENTON_KARMA,
            {400: [219.86] * 2, 350: [204.90] * 2, 300: [186.06] * 2, 250: [152.3, 174.7]},
        ),
    ],
)
def test_restitution_matches_reference_apds_and_alternans(model, expected):
    cycle_lengths = list(expected)
    result = cx.restitution(model, cycle_lengths, threshold=0.1)
    np.testing.assert_allclose(np.sort(result.apd[0]), list(expected.values()), atol=0.3)
    assert result.alternans_probability.tolist() == [0, 0, 0, 1]
    assert result.alternans_onset.tolist() == [min(cycle_lengths)]
    periods = result.apd[0, :, 0] + result.diastolic_interval[0, :, 1]
    np.testing.assert_allclose(periods, cycle_lengths, atol=0.01)


def test_restitution_block_depends_on_parameters():
    params = {"tau_close": [100, 200]}
    result = cx.restitution(MITCHELL_SCHAEFFER, [500, 230, 120], params, beats=30)
    assert result.block.tolist() == [[False, False, True], [False, True, True]]
    assert result.block_onset.tolist() == [120, 230]
    assert result.summary()["block"].tolist() == [0, 0.5, 1]


def test_restitution_s1s2_matches_asymptotic_curve():
    """APD = tau_close log(h / h_min), where h recovers exponentially from h_min in diastole."""
    params = {"tau_close": 1500, "tau_open": 1200}
    h_min = 0.2
    result = cx.restitution(
        MITCHELL_SCHAEFFER, [2000, 3300, 4000, 6000], params, s1=10_000, threshold=0.1, beats=4
    )
    assert np.isnan(result.apd[0, :, 1]).tolist() == [True, False, False, False]
    h = 1 - (1 - h_min) * np.exp(-result.diastolic_interval[0, 1:, 1] / params["tau_open"])
    expected = params["tau_close"] * np.log(h / h_min)
    np.testing.assert_allclose(result.apd[0, 1:, 1], expected, rtol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("s1", [None, 400])
def test_restitution_early_stopping_preserves_apds(s1):
    cycle_lengths = [450, 280, 230]  # steady beats, alternans and block
    tau_close = np.random.default_rng(0).uniform(110, 190, MIN_DRAWS_FOR_EARLY_STOPPING)
    with_stopping, without_stopping = (
        cx.restitution(MITCHELL_SCHAEFFER, cycle_lengths, {"tau_close": values}, s1=s1, beats=45)
        for values in (tau_close, tau_close[:64])
    )
    assert without_stopping.block.any()
    if s1 is None:
        assert without_stopping.alternans.any()
    np.testing.assert_allclose(with_stopping.apd[:64], without_stopping.apd, atol=1e-3)


def test_biomarkers_are_nan_for_subthreshold_pacing():
    trace = cx.simulate(MITCHELL_SCHAEFFER, cx.Pacing(300, 3, cx.Pulse(amplitude=0.02)))
    assert 0.01 < trace.voltage.max() < 0.05
    assert np.isnan(cx.biomarkers(trace).apd).all()
