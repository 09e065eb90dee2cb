"""Parameters and conditions may have any name."""

import numpy as np
import pytest

import cardiax as cx
from cardiax.analysis.comparison import select_true_values
from cardiax.plots.labels import format_variable_label

SWEEP = cx.Sweep(np.arange(5.0), 3 + np.arange(5.0), cx.Stimuli([]))
CONDITIONS = ("10 mg/kg", "[K]o 5.4")


def build_line_model(intercept_name, slope_name):
    return cx.Model(
        lambda y, p, current: {"x": getattr(p, slope_name)},
        initial=lambda p: {"x": getattr(p, intercept_name)},
        params={intercept_name: 1.0, slope_name: 0.5},
        priors={name: {"normal": [0, 3]} for name in (intercept_name, slope_name)},
        step=1.0,
    )


def test_saved_posterior_keeps_names_of_parameters_and_conditions(tmp_path):
    model = build_line_model("weight", "g[Na]")
    data = dict.fromkeys(CONDITIONS, SWEEP)
    problem = cx.Problem(model, data, {"sigma": 0.01}, differ=["g[Na]"])
    values = {"weight": 3.0, "g[Na][10 mg/kg]": 1.0, "g[Na][[K]o 5.4]": 2.0}
    draws = {name: np.full((1, 4), value) for name, value in values.items()}
    prior_draws = {name: np.zeros(4) for name in values}
    stats = {"sse": np.ones((1, 4))}
    cx.Posterior(problem, "auto", draws, stats, prior_draws, {}, []).save(tmp_path / "posterior.nc")

    posterior = cx.load(tmp_path / "posterior.nc", model=model)
    for condition, slope in zip(CONDITIONS, (1, 2), strict=True):
        assert posterior.condition(condition).sample(1) == {
            "sigma": 0.01,
            "weight": 3,
            "g[Na]": slope,
        }
    assert cx.contrast(posterior).loc[("[K]o 5.4", "g[Na] ratio")].iloc[0] == 2


def test_prior_of_base_name_applies_to_conditions_only():
    data = dict.fromkeys(CONDITIONS, SWEEP)
    problem = cx.Problem(build_line_model("g[Na]", "g"), data, differ=["g"])
    problem = problem.with_priors({"g": {"uniform": [0, 5]}, "g[[K]o 5.4]": 2})
    assert problem.fixed == {"g[[K]o 5.4]": 2}
    assert problem.priors["g[10 mg/kg]"].high == 5
    assert problem.priors["g[Na]"].scale == 3
    assert problem.select_condition("[K]o 5.4").fixed == {"g": 2}
    assert format_variable_label(problem, "g[Na]") == "g[Na]"
    assert format_variable_label(problem, "g[[K]o 5.4]") == "$g$\n[K]o 5.4"


def test_true_value_of_longest_matching_name_applies():
    truth = {"g[Na][drug]": 3, "g[Na]": 2, "g": 1}
    expected = {"g[Na][drug]": 3, "g[Na][control]": 2, "g[drug]": 1}
    assert select_true_values(truth, [*expected, "gamma"]) == expected


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        (("Na", "K"), r"'g\[Na\]' reads as a value in the condition 'Na'"),
        (("a", "b][a"), "reads as 'a'"),
        (("a", " "), "cannot name a condition"),
    ],
)
def test_ambiguous_condition_raises_input_error(conditions, message):
    data = dict.fromkeys(conditions, SWEEP)
    with pytest.raises(cx.InputError, match=message):
        cx.Problem(build_line_model("g[Na]", "g"), data, differ=["g"])
