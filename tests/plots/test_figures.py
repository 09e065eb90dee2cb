from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text
from scipy import stats

import cardiax as cx

TRUTH = cx.models.mitchell_schaeffer.params


def get_line_data(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_xydata().T


def render_texts(figure):
    """Draw `figure`, assert that nothing is clipped, and return all of its texts."""
    figure.canvas.draw()
    content_box = figure.get_tightbbox()
    figure_box = figure.bbox_inches.padded(0.01)
    assert figure_box.contains(*content_box.min)
    assert figure_box.contains(*content_box.max)
    return {text.get_text() for text in figure.findobj(Text)}


def test_fit_shows_data_and_true_curve(posterior):
    figure = cx.plots.fit(posterior)
    assert {"CL 400 ms", "CL 310 ms", "Time (ms)", "$u$"} <= render_texts(figure)
    for ax, trial in zip(figure.axes, posterior.experiment.trials, strict=True):
        np.testing.assert_array_equal(get_line_data(ax, "data"), [trial.time, trial.observed])
        time, curve = get_line_data(ax, "fit")
        expected = cx.simulate(posterior.model, trial.protocol, None, time).voltage
        assert np.abs(curve - expected).mean() < 0.005


def test_residuals_include_autocorrelation(posterior):
    assert "Autocorrelation" in render_texts(cx.plots.residuals(posterior))


def test_fit_pools_durations_by_cycle_length(duration_posterior):
    figure = cx.plots.fit(duration_posterior)
    (ax,) = figure.axes
    assert {"Cycle length (ms)", r"$\mathrm{APD}_{75}$ (ms)"} <= render_texts(figure)
    assert get_line_data(ax, "data").T.tolist() == [[500, 255], [275, 220], [275, 160]]
    assert len(cx.plots.residuals(duration_posterior).axes) == 1


def test_fit_draws_custom_observation_as_points(custom_posterior):
    figure = cx.plots.fit(custom_posterior)
    assert {"run 1", "run 2", "Time (ms)", "fit, 95% interval"} <= render_texts(figure)
    for ax, trial in zip(figure.axes, custom_posterior.experiment.trials, strict=True):
        np.testing.assert_array_equal(get_line_data(ax, "data"), [trial.time, trial.observed])
        (error_bars,) = ax.containers
        time, median = error_bars.lines[0].get_xydata().T
        voltage = cx.simulate(custom_posterior.model, trial.protocol, None, time).voltage
        assert np.abs(median - voltage**2).mean() < 0.01


@pytest.mark.slow
def test_other_figures_accept_custom_observation(custom_posterior):
    assert "Autocorrelation" in render_texts(cx.plots.residuals(custom_posterior))
    # The curves are of the state, so the squared samples do not belong on them.
    assert "data" not in render_texts(cx.plots.bands(custom_posterior, "u", draws=200))
    assert cx.plots.functional_boxplot(custom_posterior, draws=50).get_ylabel() == "$u$"
    ax = cx.plots.restitution(custom_posterior, [400, 500])
    assert ax.get_legend_handles_labels()[1] == ["fit"]


def test_marginals_show_density_prior_and_truth(posterior_factory, problem):
    figure = cx.plots.marginals(posterior_factory(problem, 0.1), ["tau_out"], truth=TRUTH)
    x, density = get_line_data(figure.axes[0], "posterior")
    assert np.trapezoid(np.abs(density - stats.lognorm(0.1, scale=6).pdf(x)), x) < 0.1
    assert get_line_data(figure.axes[0], "truth")[0, 0] == 6
    assert {r"$\tau_{\mathrm{out}}$ (ms)", "prior"} <= render_texts(figure)


def test_marginals_use_log_scale_for_wide_posterior(posterior_factory, problem):
    ax = cx.plots.marginals(posterior_factory(problem, 2.0), "tau_out").axes[0]
    x, density = get_line_data(ax, "posterior")
    assert ax.get_xscale() == "log"
    assert np.trapezoid(density, np.log(x)) == pytest.approx(1, abs=0.02)


def test_figures_compare_several_posteriors(posterior_factory, problem, posterior):
    fits = {"narrow": posterior, "wide": posterior_factory(problem, 0.03, seed=1)}
    x, y = cx.plots.qq(fits, ["tau_in"]).axes[0].lines[1].get_xydata().T
    assert np.polyfit(x, y, 1)[0] == pytest.approx(3, rel=0.15)
    pair_figure = cx.plots.pairs(fits, ["tau_in", "tau_out", "u_gate"], truth=TRUTH)
    assert len(pair_figure.axes) == 3
    for figure in (pair_figure, cx.plots.pseudo_r2(fits).figure, cx.plots.fit(fits, lines=5)):
        assert fits.keys() <= render_texts(figure)


@pytest.mark.slow
def test_restitution_matches_data_and_ends_at_block(posterior):
    ax = cx.plots.restitution(posterior, threshold=0.1)
    cycle_lengths, shorter_apd = get_line_data(ax, "fit")
    assert shorter_apd[cycle_lengths == 310] == pytest.approx(189.34, abs=4)
    assert np.isnan(shorter_apd).tolist() == [True] + [False] * (len(cycle_lengths) - 1)

    published_apds = {400: [248.05, 246.74], 350: [237.89, 227.29], 310: [243.31, 189.34]}
    x, apd = get_line_data(ax, "data")
    for cycle_length, expected in published_apds.items():
        assert apd[x == cycle_length] == pytest.approx(expected, abs=8)  # sampled every 15 ms


def test_restitution_takes_level_from_held_out_durations(posterior):
    ax = cx.plots.restitution(posterior, [400, 500], data=cx.Durations({500: 260}, threshold=0.1))
    assert ax.get_ylabel() == "APD above 0.1 (ms)"
    assert get_line_data(ax, "data").T.tolist() == [[500, 260]]


@pytest.mark.parametrize(
    ("uses_noise", "expected"), [(False, "Tolerance"), (True, "Likelihood power")]
)
def test_generations_show_tolerance_or_likelihood_power(posterior, uses_noise, expected):
    generations = {"tolerance": [np.inf, 9, 0.2], "rate": [np.inf, 0.1, 1]}
    generations |= dict.fromkeys(["acceptance", "ess", "simulations"], (1, 0.5, 0.2))
    abc_posterior = replace(posterior, info={"generations": generations, "uses_noise": uses_noise})
    texts = render_texts(cx.plots.generations(abc_posterior))
    assert texts & {"Tolerance", "Likelihood power"} == {expected}


def test_functional_boxplot_separates_outlier():
    time = np.linspace(0, 1, 30)
    curves = np.sin(6 * time) + np.append(np.linspace(-1, 1, 20), 9)[:, None]
    ax = cx.plots.functional_boxplot(curves, time)
    np.testing.assert_array_equal(get_line_data(ax, "median"), [time, curves[10]])
    np.testing.assert_array_equal(get_line_data(ax, "outliers (1 of 1)")[1], curves[-1])


def test_figures_escape_user_names(posterior_with_markup, posterior):
    assert r"\$\bad{\$ <i>, CL 400 ms" in render_texts(cx.plots.fit(posterior_with_markup))
    assert any("_drug" in text for text in render_texts(cx.plots.marginals(posterior_with_markup)))
    legend = cx.plots.pseudo_r2({"_old": posterior, r"$\bad{$": posterior}).get_legend()
    assert len(legend.texts) == 2
    assert r"\$\bad{\$" in render_texts(legend.figure)


def test_marginals_draw_on_given_axes(posterior):
    figure, axes = plt.subplots(1, 2)
    assert cx.plots.marginals(posterior, ["tau_in", "sigma"], axes=axes) is figure
    assert axes[1].get_xlabel() == r"$\sigma$"
    assert not figure.legends


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda fit: cx.plots.marginals(fit, ["tau_inn"]), "Did you mean 'tau_in'"),
        (lambda fit: cx.plots.marginals(fit, axes=[plt.gca()]), "6 panels"),
        (lambda fit: cx.plots.fit(fit, trials=[3]), "trial must be"),
        (lambda _: cx.plots.fit("posterior.nc"), "Give a posterior"),
        (lambda fit: cx.plots.qq(fit), "two or more"),
        (lambda fit: cx.plots.generations(fit), "Only ABC"),
    ],
)
def test_figures_reject_invalid_arguments(posterior, plot, message):
    with pytest.raises(cx.InputError, match=message):
        plot(posterior)


def test_fit_rejects_posteriors_of_different_data(posterior, posterior_with_markup):
    with pytest.raises(cx.InputError, match="different data"):
        cx.plots.fit([posterior, posterior_with_markup])


def test_bands_draws_band_of_given_method(posterior):
    figure = cx.plots.bands(posterior, "h", method="pointwise", times=[100, 200], draws=100)
    _, curves = posterior.curves("h", times=[100, 200], draws=100)
    (region,) = figure.axes[0].collections
    assert region.get_label() == "95% pointwise band"
    expected = cx.band(curves, method="pointwise")
    assert set(region.get_paths()[0].vertices[:, 1]) == {*expected.lower, *expected.upper}
