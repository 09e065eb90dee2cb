"""The stored log likelihoods and replicates, as ArviZ's own tools read them."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import cardiax as cx


@pytest.fixture(scope="module")
def path(line_posterior, tmp_path_factory):
    path = tmp_path_factory.mktemp("arviz") / "posterior.nc"
    line_posterior.save(path)
    return path


def test_groups_belong_to_the_draws_of_their_coordinates(line, path):
    tree = cx.load(path).to_arviz()  # The file does not hold this model.

    def predict(group):
        draws = tree["posterior"].sel(draw=group["draw"].values)
        return np.stack([draws["start"], draws["slope"]], axis=-1) @ line.design.T

    terms = stats.norm(predict(tree["log_likelihood"]), 0.3).logpdf(line.data.voltage)
    is_member = tree["constant_data"]["fold"].values[:, None] == np.arange(6)
    np.testing.assert_allclose(tree["log_likelihood"]["voltage"], terms @ is_member)
    noise = tree["posterior_predictive"]["voltage"].values - predict(tree["posterior_predictive"])
    assert noise.std() == pytest.approx(0.3, rel=0.05)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_reads_the_file(line, line_posterior, path, problems):
    tree = az.from_netcdf(path)
    expected = cx.compare_models([line_posterior]).at["line", "elpd"]
    assert az.loo(tree).elpd == pytest.approx(expected, abs=0.2)

    earlier = cx.load(problems / "format-1" / "python-model.nc", line.model).to_arviz()
    table = az.compare({"stored": tree, "format 1": earlier}, round_to="none")
    np.testing.assert_allclose(table["elpd"], expected, atol=0.4)

    figure = az.plot_ppc_dist(tree, backend="matplotlib", num_samples=5).viz["figure"].item()
    assert len(figure.axes[0].lines) == 6
    plt.close(figure)
