"""The outputs of imported models, and files whose voltage is an input."""

import numpy as np
import pytest

import cardiax as cx

pytestmark = pytest.mark.usefixtures("x64")

CHANNEL_TEXT = """
[[model]]
ik.n = 0

[engine]
time = 0 in [ms] bind time
pace = 0 bind pace

[membrane]
V = engine.pace
    in [mV]

[ik]
use membrane.V as V
g = 0.2 [uS]
E = -90 [mV]
a = 0.01
b = 0.125
alpha = a * (V + 10) / (1 - exp(-(V + 10) / 10))
dot(n) = alpha * (1 - n) - b * n
IK = g * n * (V - E)
"""


@pytest.fixture(scope="module")
def channel(write_model_file):
    return cx.load_model(write_model_file(text=CHANNEL_TEXT))


@pytest.mark.parametrize(
    "definition", ["V = engine.pace\n    in [mV]", "V = engine.pace", "V = -80"]
)
def test_load_model_takes_imposed_voltage_as_input(write_model_file, definition):
    replacements = {"V = engine.pace\n    in [mV]": definition}
    model = cx.load_model(write_model_file(replacements, text=CHANNEL_TEXT))
    assert model.clamped
    assert model.states == ("membrane.V", "ik.n")
    assert set(model.outputs) == {"ik.alpha", "ik.IK"}
    assert set(model.priors) == {"ik.a", "ik.b", "ik.g"}
    assert model.units["ik.IK"] == "nA"


def test_load_model_frees_constant_that_conductance_copies(write_model_file):
    path = write_model_file({"g = 0.2 [uS]": "p9 = 0.2 [uS]\ng = p9"}, text=CHANNEL_TEXT)
    assert set(cx.load_model(path).priors) == {"ik.a", "ik.b", "ik.p9"}


def test_outputs_are_finite_at_singularity(channel):
    trace = cx.simulate(channel, cx.VoltageClamp([0], [-10]), {"ik.E": -80}, [0.0])
    assert trace["ik.alpha"][0] == pytest.approx(0.1, rel=1e-4)
    assert trace["ik.IK"][0] == pytest.approx(0.2 * 0.1 / 0.225 * 70, rel=1e-4)


def test_export_model_keeps_voltage_as_input(channel, tmp_path):
    cx.export_model(channel, tmp_path / "fitted.mmt", {"ik.a": 0.03})
    model = cx.load_model(tmp_path / "fitted.mmt")
    assert model.clamped
    assert model.params["ik.a"] == 0.03


def test_cell_model_under_clamp_matches_closed_form(cell_model):
    times = np.array([0, 5, 8, 20])
    trace = cx.simulate(cell_model, cx.VoltageClamp([0, 5], [-70, -20]), times=times)
    voltage = np.where(times < 5, -70, -20)
    initial, final = 1 / (1 + np.exp(np.array([-5, 45]) / 5))
    h = final + (initial - final) * np.exp(-np.maximum(times - 5, 0) / 3)
    sodium_current = 3 * h * (voltage - 40) / (1 + np.exp(-(voltage + 45) / 4))
    np.testing.assert_allclose(trace["ina.INa"], sodium_current, rtol=1e-8)
    total = trace["ina.INa"] + trace["ik.IK"] + trace["ik.IK1"]
    np.testing.assert_allclose(trace["current"], total / 2, rtol=1e-8)
    assert "membrane.i_stim" not in cell_model.outputs
