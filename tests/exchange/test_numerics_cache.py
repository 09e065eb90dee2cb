"""Reuse of an imported model's numerics from the disk cache."""

from unittest.mock import Mock

import pytest

import cardiax as cx

myokit = pytest.importorskip("myokit")
assembly = pytest.importorskip("cardiax.exchange.assembly")

IMPORTING_CELLML = """<model xmlns="http://www.cellml.org/cellml/2.0#" name="cell"
  xmlns:xlink="http://www.w3.org/1999/xlink">
<import xlink:href="part.cellml"><component name="membrane" component_ref="part"/></import>
</model>"""
IMPORTED_CELLML = """<model xmlns="http://www.cellml.org/cellml/2.0#" name="parts">
<component name="part">
<variable name="time" units="second"/>
<variable name="V" units="volt" initial_value="-0.08"/>
<variable name="slope" units="dimensionless" initial_value="0.125"/>
<math xmlns="http://www.w3.org/1998/Math/MathML"><apply><eq/>
<apply><diff/><bvar><ci>time</ci></bvar><ci>V</ci></apply>
<apply><times/><apply><minus/><ci>slope</ci></apply><ci>V</ci></apply>
</apply></math>
</component>
</model>"""


@pytest.fixture
def load_model(tmp_path, monkeypatch):
    """A function that loads a model as a new process would, and says if it chose the numerics."""
    monkeypatch.setenv("CARDIAX_CACHE_DIR", str(tmp_path / "cache"))

    def load_model(path, numerics=None, **options):
        with monkeypatch.context() as patch:
            choose_numerics = Mock(wraps=assembly._choose_numerics)
            if numerics is not None:
                choose_numerics.return_value = numerics
            patch.setattr(assembly, "_choose_numerics", choose_numerics)
            patch.setattr(assembly, "_model_cache", {})
            return cx.load_model(path, **options), choose_numerics.called

    return load_model


def test_second_load_reuses_numerics(load_model, write_model_file):
    first, is_first_chosen = load_model(write_model_file())
    second, is_second_chosen = load_model(write_model_file(filename="copy.mmt"))
    assert is_first_chosen
    assert not is_second_chosen
    assert second.source == first.source | {"name": "copy"}


def test_changed_input_chooses_numerics_again(
    load_model, write_model_file, cell_model, monkeypatch
):
    numerics = cell_model.source["numerics"]
    path = write_model_file()
    assert load_model(path, numerics)[1]
    assert not load_model(path, numerics)[1]
    assert load_model(write_model_file({"gNa = 3": "gNa = 4"}), numerics)[1]
    assert load_model(path, numerics, time_unit="ms")[1]
    assert load_model(path, numerics, voltage="membrane.V")[1]
    monkeypatch.setattr(myokit, "__version__", "99.0")
    assert load_model(path, numerics)[1]
    monkeypatch.setattr("cardiax.exchange.numerics_cache._hash_source_code", lambda: "edited")
    assert load_model(path, numerics)[1]


def test_changed_import_chooses_numerics_again(load_model, cell_model, tmp_path):
    pytest.importorskip("libcellml")
    numerics = cell_model.source["numerics"] | {"stiff": []}
    path = tmp_path / "cell.cellml"
    path.write_text(IMPORTING_CELLML)
    (tmp_path / "part.cellml").write_text(IMPORTED_CELLML)
    assert load_model(path, numerics)[1]
    assert not load_model(path, numerics)[1]
    (tmp_path / "part.cellml").write_text(IMPORTED_CELLML.replace("0.125", "0.25"))
    assert load_model(path, numerics)[1]
