import matplotlib.pyplot as plt
import numpy as np
import pytest

import cardiax as cx


def get_lines(ax):
    return {line.get_label(): line.get_xydata().T for line in ax.lines}


@pytest.mark.parametrize(("beat", "time_constant"), [(0, 190), (1, 150)])
def test_enlarge_beat_shows_every_sample_of_matching_beat(raw_posterior, beat, time_constant):
    beat_ax, recording_ax = cx.plots.enlarge_beat(raw_posterior, beat=beat).axes
    lines = get_lines(beat_ax)
    time, voltage = lines["recording"]
    assert np.diff(time) == pytest.approx(1)
    elapsed = time[time > 2] + 1
    expected = -80 + 110 * np.exp(-((elapsed / time_constant) ** 4))
    assert voltage[time > 2] == pytest.approx(expected, abs=1)
    sample_time, observed = lines["samples"]
    assert np.interp(sample_time, time, voltage) == pytest.approx(observed, abs=2)

    (inset,) = beat_ax.child_axes
    start, stop = inset.get_xlim()
    assert -10 < start < 0 < stop < 15
    fit_time, _ = get_lines(inset)["fit"]
    assert np.sum((fit_time > start) & (fit_time < stop)) > 50
    (highlight,) = recording_ax.patches
    assert highlight.get_x() % 800 == pytest.approx(48 + 400 * beat, abs=3)


def test_enlarge_beat_normalizes_recording_like_paper_preset(posterior_factory, raw_recording):
    posterior = posterior_factory(cx.Problem("mitchell-schaeffer", raw_recording, preset="paper"))
    lines = get_lines(cx.plots.enlarge_beat(posterior).axes[0])
    sample_time, observed = lines["samples"]
    is_inside = (sample_time > 1) & (sample_time < 350)
    recorded = np.interp(sample_time[is_inside], *lines["recording"])
    assert recorded == pytest.approx(observed[is_inside], abs=0.03)


def test_enlarge_beat_falls_back_to_fitted_samples(posterior):
    figure, axes = plt.subplots(2)
    assert cx.plots.enlarge_beat(posterior, trial=2, axes=axes) is figure
    trial = posterior.experiment.trials[2]
    onset = trial.protocol.onsets[-1]
    is_last = trial.time >= onset
    lines = get_lines(axes[0])
    assert "recording" not in lines
    np.testing.assert_allclose(
        lines["data"], [trial.time[is_last] - onset, trial.observed[is_last]]
    )
    np.testing.assert_array_equal(axes[1].lines[0].get_ydata(), trial.observed)


def test_overlay_rates_aligns_beats_at_their_stimuli(posterior):
    ax = cx.plots.overlay_rates(posterior)
    assert [text.get_text() for text in ax.get_legend().texts] == [
        "CL 400 ms",
        "CL 350 ms",
        "CL 310 ms",
    ]
    curves = [line.get_xydata().T for line in ax.lines if line.get_linestyle() == "-"]
    apds = [time[voltage > 0.1].max() for time, voltage in curves]
    assert apds == pytest.approx([248.05, 246.74, 237.89, 227.29, 243.31, 189.34], abs=5)


def test_beat_figures_reject_invalid_arguments(posterior, duration_posterior):
    with pytest.raises(cx.InputError, match="beat must be a whole number from -2 to 1"):
        cx.plots.enlarge_beat(posterior, beat=2)
    with pytest.raises(cx.InputError, match="trial must be"):
        cx.plots.enlarge_beat(posterior, trial=3)
    with pytest.raises(cx.InputError, match="not a trace of stimulated beats"):
        cx.plots.overlay_rates(duration_posterior)
    with pytest.raises(cx.InputError, match="one posterior, not a list"):
        cx.plots.overlay_rates([posterior])
