from dataclasses import replace

import pytest

import cardiax as cx
from cardiax.plots.labels import format_symbol, format_variable_label


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tau_v1_minus", r"$\tau_{\mathrm{v1}}^{\mathrm{-}}$"),
        ("gNa", r"$g_{\mathrm{Na}}$"),
        ("theta_v_minus", r"$\theta_{\mathrm{v}}^{\mathrm{-}}$"),
        ("w_inf_star", r"$w_{\mathrm{\infty}}^{\mathrm{*}}$"),
        ("eps0", r"$\epsilon_{\mathrm{0}}$"),
        ("ina.gNa", "ina.gNa"),
        ("a_$b", r"a_\$b"),
    ],
)
def test_format_symbol_typesets_only_known_patterns(name, expected):
    assert format_symbol(name) == expected


def test_variable_label_names_component_only_if_ambiguous(problem):
    params = dict.fromkeys(["fast_sodium_current.g_Na", "ikr.g", "iks.g"], 1.0)
    model = cx.Model(dict, initial={"V": 0.0}, params=params, units={"ikr.g": "mS/uF"})
    trials = (replace(problem.trials[0], condition="drug"),)
    experiment = replace(problem.experiment, model_definition=model, trials=trials)
    problem = problem.with_experiment(experiment)
    assert format_variable_label(problem, "fast_sodium_current.g_Na") == r"$g_{\mathrm{Na}}$"
    assert format_variable_label(problem, "ikr.g[drug]") == "$g$ (mS/µF)\nikr, drug"
