"""Reuse of compiled code from the disk cache, and its isolation from the user's JAX code."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from jax._src.lib import xla_client
from jax.experimental.compilation_cache import compilation_cache

import cardiax as cx

REQUEST_EVENT = "/jax/compilation_cache/compile_requests_use_cache"
HIT_EVENT = "/jax/compilation_cache/cache_hits"
FIT_SCRIPT = """
import json
import jax
import numpy as np
import cardiax as cx

events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
model = cx.Model(
    lambda y, p, current: {"x": p.slope},
    initial=lambda p: {"x": p.start},
    params={"start": 1.0, "slope": 0.5},
    priors={"start": {"normal": [0, 2]}, "slope": {"normal": [0, 1]}},
    step=1.0,
)
data = cx.synthesize(model, cx.Stimuli([]), times=np.arange(8.0), sigma=0.3, solver=cx.Solver())
posterior = cx.fit(cx.Problem(model, data, {"sigma": 0.3}), seed=0)
print(json.dumps({"events": events, "draws": posterior["slope"].tolist()}))
"""

pytestmark = pytest.mark.filterwarnings("error:Error .* persistent compilation cache")


@pytest.fixture
def count_compilations(line):
    """A function that simulates a new copy of a model, checks the result, and counts misses."""
    events = []

    def record_event(event, **_):
        events.append(event)

    def count_compilations():
        events.clear()
        # JAX's in-memory caches do not recognize a new function.
        model = replace(line.model, field=lambda y, p, current: {"x": p.slope})
        trace = cx.simulate(model, cx.Stimuli([]), times=np.arange(4.0))
        np.testing.assert_allclose(trace.voltage, [1.0, 1.5, 2.0, 2.5])
        assert REQUEST_EVENT in events
        return events.count(REQUEST_EVENT) - events.count(HIT_EVENT)

    jax.monitoring.register_event_listener(record_event)
    yield count_compilations
    jax.monitoring.unregister_event_listener(record_event)


@pytest.mark.slow
def test_second_process_compiles_nothing_and_draws_the_same():
    def run_fit(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        output = subprocess.check_output([sys.executable, "-c", FIT_SCRIPT], env=environment)
        return json.loads(output)

    cold = run_fit("1")
    warm = run_fit("2")
    assert cold["events"].count(HIT_EVENT) < cold["events"].count(REQUEST_EVENT)
    assert warm["events"].count(HIT_EVENT) == warm["events"].count(REQUEST_EVENT) > 0
    assert warm["draws"] == cold["draws"]


@pytest.mark.parametrize(
    "corrupt",
    [lambda content: content[:10], lambda content: content[:-1] + bytes([content[-1] ^ 1])],
    ids=["truncated", "flipped bit"],
)
def test_corrupt_entry_is_compiled_again_and_replaced(count_compilations, entry_directory, corrupt):
    count_compilations()
    for path in entry_directory.iterdir():
        path.write_bytes(corrupt(path.read_bytes()))
    assert count_compilations() == 1
    assert count_compilations() == 0


def test_unusable_directory_does_not_fail_simulation(count_compilations, entry_directory, caplog):
    entry_directory.parent.write_text("a file")
    count_compilations()
    assert count_compilations() == 1
    assert "Set CARDIAX_CACHE_DIR" in caplog.text


def test_other_cpu_type_compiles_again(count_compilations, monkeypatch):
    count_compilations()
    assert count_compilations() == 0
    topology = xla_client.get_topology_for_devices(jax.devices("cpu")[:1])
    # One instruction set extension is missing from the comma-separated list.
    other_topology = type(topology).deserialize(topology.serialize().replace(b",+", b",-", 1))
    monkeypatch.setattr(xla_client, "get_topology_for_devices", lambda devices: other_topology)
    assert count_compilations() == 1


def test_other_jax_version_compiles_again(count_compilations, monkeypatch):
    count_compilations()
    monkeypatch.setattr(jax, "__version__", "99.0")
    assert count_compilations() == 1


def test_user_code_and_settings_are_unaffected(count_compilations, entry_directory):
    settings = dict(jax.config.values)
    count_compilations()
    entries = set(entry_directory.iterdir())
    assert entries
    assert jax.config.values == settings

    def simulate_voltage(slope):
        trace = cx.simulate("logistic", cx.Stimuli([]), times=np.arange(4.0))
        return slope * trace.voltage

    assert jax.jit(lambda x: 3 * x + 1)(2.0) == 7
    assert np.isfinite(jax.jit(simulate_voltage)(2.0)).all()
    assert set(entry_directory.iterdir()) == entries


def test_user_cache_directory_takes_precedence(count_compilations, entry_directory, tmp_path):
    count_compilations()
    entries = set(entry_directory.iterdir())
    settings = {
        "jax_compilation_cache_dir": str(tmp_path / "user"),
        "jax_persistent_cache_min_compile_time_secs": 0.0,
    }
    original_settings = {name: jax.config.values[name] for name in settings}
    try:
        for name, value in settings.items():
            jax.config.update(name, value)
        assert jax.jit(jax.numpy.hypot)(3.0, 4.0) == 5
        assert count_compilations() == 1
        assert count_compilations() == 0
    finally:
        for name, value in original_settings.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()
    assert list((tmp_path / "user").glob("jit_hypot*"))
    assert set(entry_directory.iterdir()) == entries
