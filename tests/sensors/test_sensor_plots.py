import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

from cardiax import sensors
from cardiax.plots import sensors as plots


@pytest.fixture(autouse=True)
def headless_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_channel_figures_plot_sensor_values():
    sensor = sensors.chemotaxis_cluster()
    assert_allclose(plots.response(sensor).lines[1].get_ydata(), sensor.probability[:, 1])
    error_ax, input_ax = plots.error(sensor.estimator(), sensor.capacity()).axes
    assert_allclose(error_ax.lines[0].get_ydata(), sensor.estimator().mse)
    assert (input_ax.get_xlabel(), input_ax.get_xscale()) == ("attractant (mM)", "symlog")


def test_network_figures_plot_result_values(reference_model):
    data = reference_model.sample(5000)
    assert len(plots.raster(data).lines[0].get_xdata()) == data.activity.nnz
    assert plots.couplings(reference_model).images[0].get_array()[0, 2] == 1.5

    selection = sensors.select_electrodes(data, 2)
    assert_allclose(plots.selection(selection).lines[0].get_ydata(), selection.log_loss)

    decoding = sensors.decode(data)
    assert_allclose(plots.confusion(decoding).images[0].get_array(), decoding.confusion)
    assert_allclose(plots.roc(decoding).lines[0].get_ydata(), decoding.roc[1])

    sweep = sensors.sweep_size(data, [2, 1])
    line = plots.sweep(sweep, "log_loss").lines[0]
    assert_allclose(line.get_ydata(), [sweep[1].log_loss, sweep[2].log_loss])


def test_groups_figure_does_not_parse_names_as_mathtext():
    ax = plots.groups(sensors.compare_groups({r"$\a$": [1, 2, 4], "b": [2, 3, 7]}))
    ax.figure.canvas.draw()
    assert_allclose(ax.lines[-1].get_ydata(), [7 / 3, 4])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("times", "expected_rate"), [([101.5, 201.5], 1000), ([], 0)])
def test_peristimulus_figure_plots_rates(times, expected_rate):
    trains = {r"$\a$": times, "b": []}
    histogram = sensors.compute_peristimulus_histogram(trains, [100, 200], window=(0, 3))
    figure = plots.peristimulus_histogram(histogram)
    figure.canvas.draw()
    mean_ax, electrode_ax, _ = figure.axes
    assert_allclose(mean_ax.patches[0].get_data().values, [0, expected_rate / 2, 0])
    assert_allclose(electrode_ax.collections[0].get_array(), [[0, expected_rate, 0], [0, 0, 0]])
