"""XLA options that a release of JAX does not know."""

import jax
import numpy as np

from cardiax._parallel.batches import jit_for_platform


def test_unknown_compiler_option_is_omitted_and_known_one_is_kept(monkeypatch):
    jit = jax.jit
    used_options = []

    def record_options(function, **jit_options):
        used_options.append(jit_options.get("compiler_options"))
        return jit(function, **jit_options)

    monkeypatch.setattr(jax, "jit", record_options)
    known_options = {"xla_backend_optimization_level": 1}
    options = known_options | {"xla_cpu_renamed_option": 512}
    with jax.default_device("cpu"):
        doubled = jit_for_platform(lambda x: 2 * x, {"cpu": options})(np.arange(3))
    assert doubled.tolist() == [0, 2, 4]
    assert used_options[-1] == known_options
