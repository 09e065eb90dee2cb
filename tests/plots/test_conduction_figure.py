from dataclasses import replace

import numpy as np
import pytest

import cardiax as cx
from cardiax.plots.conduction import tabulate_conduction


def test_conduction_velocity_draws_median_and_marks_block(posterior):
    velocities = cx.compute_conduction_velocity(posterior, [150, 400, 500], draws=3)
    assert velocities.shape == (3, 3)
    curve, crosses = cx.plots.conduction_velocity(posterior, [500, 150, 400], draws=3).lines
    np.testing.assert_allclose(curve.get_xydata().T, [[150, 400, 500], np.median(velocities, 0)])
    assert crosses.get_xydata().tolist() == [[150, 0]]


def test_conduction_velocity_states_share_of_conducting_draws(posterior):
    tau_in = posterior["tau_in"].copy()
    tau_in[0] = 2.0
    mixed = replace(posterior, draws=posterior.draws | {"tau_in": tau_in})
    assert "75%" in [
        text.get_text() for text in cx.plots.conduction_velocity(mixed, [500], draws=4).texts
    ]
    ax = cx.plots.conduction_velocity(posterior, [100], draws=2)
    assert [text.get_text() for text in ax.texts] == ["No draw conducts"]


@pytest.mark.slow
def test_conditions_get_separate_velocities(posterior_with_markup):
    with pytest.raises(cx.InputError, match=r"posterior\.condition"):
        cx.compute_conduction_velocity(posterior_with_markup)
    rows = tabulate_conduction(posterior_with_markup)
    assert tuple(row.condition for row in rows) == posterior_with_markup.conditions
    ax = cx.plots.conduction_velocity(posterior_with_markup, draws=1)
    assert len(ax.get_legend().texts) == 2


def test_conduction_velocity_rejects_params_for_posterior(posterior):
    with pytest.raises(cx.InputError, match="source is a posterior"):
        cx.compute_conduction_velocity(posterior, params={"tau_in": 1})


def test_tabulate_conduction_skips_costly_model(posterior):
    costly = replace(posterior, problem=posterior.problem.with_solver(cx.Solver(step=0.001)))
    with pytest.raises(cx.InputError, match=r"cx\.compute_conduction_velocity\(posterior\)"):
        tabulate_conduction(costly)
