"""Device selection, the GPU code path on a CPU, and agreement of a real GPU with the CPU."""

import jax
import numpy as np
import pytest

import cardiax as cx
from cardiax._parallel import batches, loops
from cardiax._parallel.devices import MIN_GPU_BATCH_SIZE, select_device
from cardiax.simulation import dispatch, scan

TIMES = np.linspace(0.3, 290, 23)
ONE_BEAT = cx.Pacing(300, beats=1)
RAMP = cx.Clamp([0, 2, 3], [0.3, 0.5, 0], ramp=True)


@pytest.fixture
def mock_gpu(monkeypatch):
    # The default backend is "gpu", and each device is represented by the name of its platform.
    monkeypatch.setattr(jax, "devices", lambda platform=None: [platform or "gpu"])


def force_gpu_code_path(monkeypatch):
    for module in (scan, loops, batches, dispatch):
        monkeypatch.setattr(module, "get_current_platform", lambda: "gpu")
    monkeypatch.setattr(scan, "MAX_OPERATIONS_PER_KERNEL", 256)
    monkeypatch.setattr(batches, "MAX_GPU_BATCH_SIZE", 32)


def test_select_device_uses_gpu_only_for_large_batches(mock_gpu):
    assert select_device(1) == "cpu"
    assert select_device(MIN_GPU_BATCH_SIZE - 1) == "cpu"
    assert select_device(MIN_GPU_BATCH_SIZE) == "gpu"


@pytest.mark.parametrize(("platform", "count"), [("gpu", 1), ("cpu", MIN_GPU_BATCH_SIZE)])
def test_select_device_prefers_explicit_platform(mock_gpu, platform, count):
    assert select_device(count, platform) == platform
    with jax.default_device(platform):
        assert select_device(count) == platform


@pytest.mark.parametrize("protocol", [ONE_BEAT, RAMP])
@pytest.mark.parametrize("count", [20, 70])
def test_unrolled_loop_matches_cpu_loop(x64, monkeypatch, count, protocol):
    params = {"tau_close": np.linspace(80, 200, count)}
    arguments = ("mitchell-schaeffer", protocol, params, TIMES)
    with jax.default_device("cpu"):
        expected = cx.simulate(*arguments).voltage
        force_gpu_code_path(monkeypatch)
        # The midpoint rule ignores `tolerance`, but a new value bypasses the trace cache.
        actual = cx.simulate(*arguments, solver=cx.Solver(tolerance=1.0)).voltage
    assert expected.max() > 0.9
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="requires a GPU")
@pytest.mark.parametrize("model", ["mitchell-schaeffer", "fenton-karma", "hodgkin-huxley"])
def test_simulate_on_gpu_matches_cpu(x64, model):
    name, nominal_value = next(iter(cx.models.get_model(model).params.items()))
    params = {name: nominal_value * np.linspace(0.9, 1.1, MIN_GPU_BATCH_SIZE)}
    gpu_voltage = cx.simulate(model, ONE_BEAT, params, TIMES).voltage
    with jax.default_device("cpu"):
        cpu_voltage = cx.simulate(model, ONE_BEAT, params, TIMES).voltage
    assert gpu_voltage.device.platform == "gpu"
    assert cpu_voltage.device.platform == "cpu"
    np.testing.assert_allclose(np.asarray(gpu_voltage), np.asarray(cpu_voltage), atol=1e-8)
