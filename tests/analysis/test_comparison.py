from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import cardiax as cx

PROBABILITIES = (np.random.default_rng(0).permutation(4000) + 0.5) / 4000
STANDARD_NORMAL_DRAWS = stats.norm.ppf(PROBABILITIES).reshape(4, -1)


def build_normal_posterior(mean, sd, **other_draws):
    draws = {"a": mean + sd * STANDARD_NORMAL_DRAWS, "b[drug]": sd * STANDARD_NORMAL_DRAWS}
    return cx.Posterior(
        problem=None,
        method="nuts",
        draws=draws | other_draws,
        stats={"pseudo_r2": np.full_like(STANDARD_NORMAL_DRAWS, 0.9)},
        prior_draws={},
        info={"seconds": 4.0, "simulations": 100},
        checks=[],
    )


def test_compare_matches_closed_forms_for_normal_posteriors():
    fits = {
        "first": build_normal_posterior(0, 2, sigma=STANDARD_NORMAL_DRAWS),
        "shifted": build_normal_posterior(6, 2),
        "wide": build_normal_posterior(0, 6),
    }
    comparison = cx.compare(fits, truth={"a": 0, "b": 1})
    table = comparison.methods
    assert list(comparison.widths.index) == ["a", "b[drug]"]
    assert comparison.widths.at["a", "first"] == pytest.approx(4 * 1.96, rel=0.01)
    assert list(table["width"]) == pytest.approx([1, 1, 3])
    assert list(table["distance"]) == pytest.approx([0, 3, 2 * np.sqrt(2 / np.pi)], rel=0.01)
    assert list(table["coverage"]) == [1, 0.5, 1]
    assert list(table["ess_per_second"]) == pytest.approx([1000] * 3, rel=0.15)
    assert cx.compare(fits, reference="wide").methods.at["first", "width"] == pytest.approx(1 / 3)


def test_compare_uses_particle_weights():
    grid = np.linspace(-6, 6, 2001)
    weights = stats.norm.pdf(grid) / stats.norm.pdf(grid).sum()
    unweighted = build_normal_posterior(0, 1)
    weighted = replace(
        unweighted, particle_draws={"a": grid, "b[drug]": grid}, particle_stats={"weight": weights}
    )
    table = cx.compare([unweighted, weighted]).methods
    assert list(table.index) == ["nuts 1", "nuts 2"]
    assert table["distance"].max() < 0.01
    assert table.at["nuts 2", "width"] == pytest.approx(1, abs=0.01)
    assert "coverage" not in table


def test_comparison_html_escapes_labels():
    assert "&lt;b&gt;" in cx.compare({"<b>": build_normal_posterior(0, 1)})._repr_html_()
