"""A small synthetic cell model, and a reference solver: SciPy on Myokit's own evaluation."""

from functools import partial

import pytest
from scipy.integrate import solve_ivp

CELL_TEXT = """
[[model]]
membrane.V = -84
ina.h = 0.98
ik.n = 0.01

[engine]
time = 0 in [ms] bind time
pace = 0 bind pace

[membrane]
dot(V) = -(ina.INa + ik.IK + ik.IK1 + i_stim) / C
    in [mV]
C = 2 [uF/cm^2]
i_stim = engine.pace * -100

[ina]
use membrane.V as V
gNa = 3 [mS/cm^2]
INa = gNa * h * (V - 40) / (1 + exp(-(V + 45) / 4))
dot(h) = (1 / (1 + exp((V + 65) / 5)) - h) / if(V < -40, 20, 3)

[ik]
use membrane.V as V
K_o = 4
gK = 0.02 * sqrt(K_o)
half = -10
alpha = 0.0002 * (V - half) / (1 - exp(-(V - half) / 10))
dot(n) = alpha * (1 - n) - 0.0005 * exp(-V / 20) * n
IK = gK * n * (V + 85)
IK1 = 0.4 * (V + 85) / (1 + exp(0.06 * (V + 80)))

[[protocol]]
1 10 1 400 0
"""


@pytest.fixture(scope="session")
def write_model_file(tmp_path_factory):
    """A function that writes a model's text, with `replacements` applied, and returns the path."""
    pytest.importorskip("myokit")

    def write_model_file(replacements=None, filename="cell.mmt", text=CELL_TEXT):
        for old, new in (replacements or {}).items():
            assert old in text
            text = text.replace(old, new)
        path = tmp_path_factory.mktemp("model") / filename
        path.write_text(text)
        return path

    return write_model_file


@pytest.fixture(scope="session")
def parse_file():
    """A function that parses a model file, without choosing its numerics."""
    pytest.importorskip("myokit")
    from cardiax.exchange.assembly import parse_source
    from cardiax.exchange.reading import read_text

    def parse_file(path, voltage=None, time_unit=None):
        return parse_source({"text": read_text(path), "voltage": voltage, "time_unit": time_unit})

    return parse_file


@pytest.fixture(scope="session")
def cell_model(write_model_file):
    import cardiax as cx

    return cx.load_model(write_model_file())


@pytest.fixture(scope="session")
def solve_reference():
    """A function that returns the voltage of an .mmt file, paced for the first `duration` ms."""
    myokit = pytest.importorskip("myokit")

    def solve_reference(path, times, duration=1.0):
        model = myokit.load_model(str(path))
        equations = [equation for group in model.solvable_order().values() for equation in group]
        state_names = [myokit.Name(state) for state in model.states()]
        pace_name = model.binding("pace").lhs()

        def compute_rates(time, state, pace):
            values = dict(zip(state_names, map(myokit.Number, state), strict=True))
            for lhs, rhs in equations:
                values[lhs] = myokit.Number(pace if lhs == pace_name else rhs.eval(values))
            return [values[variable.lhs()].value() for variable in model.states()]

        solve = partial(solve_ivp, compute_rates, method="LSODA", rtol=1e-5, atol=1e-8)
        during_pulse = solve((0, duration), model.initial_values(as_floats=True), args=(1,))
        after_pulse = solve((duration, times[-1]), during_pulse.y[:, -1], t_eval=times, args=(0,))
        return after_pulse.y[0]

    return solve_reference
