"""Exported protocols and arithmetic, as Myokit's own reader and evaluator interpret them."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import cardiax as cx
from cardiax.models.whole_cell import to_whole_cell

myokit = pytest.importorskip("myokit")

from cardiax.exchange.assembly import build_model  # noqa: E402
from cardiax.exchange.writing import write_model  # noqa: E402

EVENT = "1 10 1 400 0"
PROTOCOLS = {
    "s1-s2": "1 10 1 100 3\n2 270 2 0 0",
    "late-start": "1 450 1 100 0",
    "single-pulse": "1 10 2 0 0",
    "finite-train": "1 0 1 100 2",
    "step-after-hold": "0 0 50 0 0\n0.1 50 300 0 0",
    "interleaved-trains": "1 0 1 200 0\n0.5 1 2 200 0",
}
TIMES = np.arange(0.5, 1100)


@pytest.fixture
def build_paced_model(cell_model):
    """A function that returns the cell with other events, without choosing its numerics again."""

    def build_paced_model(events):
        text = cell_model.source["text"].replace(EVENT, events)
        return build_model(cell_model.source | {"text": text})

    return build_paced_model


def read_model(path):
    if path.suffix == ".mmt":
        return myokit.load_model(str(path))
    return myokit.formats.importer("cellml").model(str(path))


def sample_exported_pace(path):
    if path.suffix == ".mmt":
        return myokit.load_protocol(str(path)).value_at_times(TIMES)
    model = read_model(path)
    pace = model.get("engine.pace").rhs()
    return [pace.eval({model.time().lhs(): myokit.Number(time)}) for time in TIMES]


def sample_events(events):
    return myokit.parse_protocol(f"[[protocol]]\n{events}\n").value_at_times(TIMES)


@pytest.mark.parametrize("suffix", [".mmt", ".cellml"])
@pytest.mark.parametrize("events", PROTOCOLS.values(), ids=PROTOCOLS)
def test_export_model_preserves_protocol(build_paced_model, tmp_path, events, suffix):
    path = tmp_path / f"model{suffix}"
    cx.export_model(build_paced_model(events), path)
    np.testing.assert_array_equal(sample_exported_pace(path), sample_events(events))


@pytest.mark.parametrize("suffix", [".mmt", ".cellml"])
def test_write_model_keeps_onsets_under_another_pulse(build_paced_model, tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    model = build_paced_model(PROTOCOLS["s1-s2"])
    write_model(model, model.params, cx.Pulse(25, 3), path, "1.0")
    expected = sample_events("0.5 10 3 100 3\n1 270 3 0 0")
    np.testing.assert_array_equal(sample_exported_pace(path), expected)
    with pytest.raises(cx.InputError, match="exceeds the period"):
        write_model(model, model.params, cx.Pulse(25, 101), path, "1.0")


def test_export_model_converts_whole_cell_pulse_to_density(build_paced_model, tmp_path):
    path = tmp_path / "model.mmt"
    cx.export_model(to_whole_cell(build_paced_model("")), path)
    np.testing.assert_array_equal(sample_exported_pace(path), sample_events("1 0 1 1000 0"))


@pytest.mark.parametrize(("events", "expected"), [(EVENT, True), ("1 10 1 400 2", False)])
def test_export_model_annotates_timing_of_endless_train_only(
    build_paced_model, tmp_path, events, expected
):
    path = tmp_path / "model.cellml"
    cx.export_model(build_paced_model(events), path)
    assert ("membrane_stimulus_current_period" in path.read_text()) == expected


def test_export_model_refuses_overlapping_events_in_cellml(build_paced_model, tmp_path):
    with pytest.raises(cx.InputError, match="overlap at time 212"):
        cx.export_model(build_paced_model("1 10 5 100 0\n2 212 1 0 0"), tmp_path / "model.cellml")
    assert not list(tmp_path.iterdir())


FORMULAS = {
    "int-cast": lambda x: x.astype(int),
    "bool-cast": lambda x: (x - 2.5).astype(bool) * 3.0,
    "int-quotient": lambda x: lax.div(x.astype(int), 2),
    "floor-remainder": lambda x: x % -2,
    "truncated-remainder": lambda x: jnp.fmod(x, 2),
    "bool-comparison": lambda x: jnp.where((x > 0) != (x > 3), 1.0, 2.0),
    "bool-literal": lambda x: jnp.where((x > 0) & True, 1.0, 2.0),
    "negative-base": lambda x: (-2.0) ** jnp.floor(x),
    "negated-base": lambda x: (-x) ** 2,
    "negative-exponent": lambda x: (x**-2) ** 3,
    "nested-exponent": lambda x: 1.1 ** (2.0**x),
}


def build_formula_model(formula):
    return cx.Model(lambda y, p, current: {"x": formula(y.x)}, initial={"x": 1.0}, params={})


@pytest.mark.parametrize("suffix", [".mmt", ".cellml"])
@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_export_model_preserves_arithmetic(tmp_path, formula, suffix, x64):
    path = tmp_path / f"model{suffix}"
    cx.export_model(build_formula_model(formula), path)
    exported = read_model(path)
    values = [-3.7, -0.4, 2.5, 3.9]
    actual = [exported.evaluate_derivatives([value])[0] for value in values]
    np.testing.assert_allclose(actual, formula(jnp.array(values)), rtol=1e-12)


def test_export_model_refuses_bitwise_operation(tmp_path):
    model = build_formula_model(lambda x: x.astype(int) & 2)
    with pytest.raises(cx.InputError, match="'and' has no equivalent"):
        cx.export_model(model, tmp_path / "model.mmt")


def test_export_model_keeps_negative_base_of_imported_cellml(cell_model, tmp_path):
    cellml_path = tmp_path / "model.cellml"
    cx.export_model(build_formula_model(FORMULAS["negative-base"]), cellml_path)
    numerics = cell_model.source["numerics"] | {"stiff": []}
    source = cell_model.source | {"text": cellml_path.read_text(), "numerics": numerics}
    cx.export_model(build_model(source), tmp_path / "model.mmt")
    assert read_model(tmp_path / "model.mmt").evaluate_derivatives([2.0]) == [4]
