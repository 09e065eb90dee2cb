"""Format 2: what a file holds, and which files are refused."""

import json
from dataclasses import dataclass, replace

import h5py
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
from example_problems import build_problem
from numpyro.distributions import transforms

import cardiax as cx
from cardiax.checks import Status
from cardiax.models.whole_cell import to_whole_cell
from cardiax.posterior.assembly import build_posterior
from cardiax.posterior.storage.prior_schema import decode_prior, encode_prior
from cardiax.problem.priors import FAMILIES, MissingPrior, parse_prior
from cardiax.problem.trial import Design, Observation, Trial

PRIORS = [
    *(parse_prior("a", {name: [1 / 3, 2]}) for name in FAMILIES if name != "half_normal"),
    dist.HalfNormal(1 / 3),
    dist.Beta(2, 3),
    dist.InverseGamma(3.0, 2.0),
    dist.StudentT(4, 1.0, 2.0),
    dist.Exponential(2.0),
    dist.TruncatedNormal(0.5, 1.0, low=0.1),
    dist.TruncatedNormal(0.5, 1.0, low=0.1, high=2.0),
    dist.TransformedDistribution(
        dist.Normal(0.0, 1.0), [transforms.AffineTransform(1.0, 0.5), transforms.ExpTransform()]
    ),
]


class CustomNormal(dist.Normal):
    """A distribution that a file cannot name."""


@dataclass(frozen=True)
class Polynomial(Observation):
    """An observation with a field that no `schema` lists."""

    coefficients: tuple[float, ...] = (0.0, 1.0)

    def predict(self, time, states, params):
        return sum(c * states[self.state][0] ** k for k, c in enumerate(self.coefficients))


def build_prior_posterior(problem, weights=None):
    """Make a posterior of 64 prior draws, which takes no sampler."""
    values = np.column_stack(list(problem.prior_draws.values()))[None, :64]
    sse = problem.evaluate_log_density(dict(zip(problem.priors, values.T, strict=True))).sse.T
    info = {"seed": 0, "loose": True}
    rng = np.random.default_rng(0)
    return build_posterior(
        problem,
        "abc",
        values,
        {"sse": sse},
        weights,
        info,
        [],
        Status.INTERRUPTED,
        rng,
        skips_data_checks=True,
    )


def build_line_problem(intercept_name, slope_name, slope_prior=None):
    model = cx.Model(
        lambda y, p, current: {"x": getattr(p, slope_name)},
        initial=lambda p: {"x": getattr(p, intercept_name)},
        params={intercept_name: 1.0, slope_name: 0.5},
        step=1.0,
    )
    data = cx.synthesize(model, cx.Stimuli([]), times=np.arange(5.0), solver=cx.Solver())
    priors = {intercept_name: dist.Normal(0, 1), slope_name: slope_prior or dist.Normal(5, 1)}
    return cx.Problem(model, data, priors)


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)
def test_prior_survives_json(prior):
    decoded = decode_prior(json.loads(json.dumps(encode_prior(prior))))
    assert type(decoded) is type(prior)
    assert decoded.log_prob(0.7) == prior.log_prob(0.7)


def test_decode_prior_builds_only_numpyro_classes():
    record = {"description": "?", "distribution": {"class": "print", "arguments": {}}}
    assert decode_prior(record) == MissingPrior("?")


def test_load_asks_for_a_prior_written_in_python(tmp_path):
    problem = build_line_problem("start", "slope", CustomNormal(5.0, 1.0))
    build_prior_posterior(problem).save(tmp_path / "posterior.nc")
    loaded = cx.load(tmp_path / "posterior.nc", problem.model)
    assert loaded.priors["slope"] == "CustomNormal(5, 1)"
    params = loaded.sample(3)
    with pytest.raises(cx.InputError, match=r"with_priors\(\{'slope'"):
        loaded.problem.evaluate_log_density(params)
    restored = loaded.problem.with_priors({"slope": CustomNormal(5.0, 1.0)})
    np.testing.assert_allclose(
        restored.evaluate_log_density(params), problem.evaluate_log_density(params)
    )


@pytest.mark.parametrize(
    "names",
    [("weight", "sse"), ("draw", "draw_"), ("particle", "."), ("chain", "area"), ("g[Na]", "g/C")],
)
def test_parameter_names_do_not_collide_with_statistics(tmp_path, names):
    problem = build_line_problem(*names)
    weights = np.linspace(1, 2, 64)[None] / 96
    build_prior_posterior(problem, weights).save(tmp_path / "posterior.nc")
    loaded = cx.load(tmp_path / "posterior.nc", problem.model)
    assert loaded.model is problem.model
    np.testing.assert_array_equal(loaded.particle_stats["weight"], weights[0])
    for name in names:
        values = problem.prior_draws[name][:64]
        np.testing.assert_array_equal(loaded.particles[name], values)
        assert loaded.summary().at[name, "mean"] == pytest.approx(weights[0] @ values)
        assert np.isin(loaded[name], values).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["raw-dense", "raw-paper", "conditions", "current-clamp", "durations-paper"]
)
def test_saved_posterior_holds_its_whole_problem(tmp_path, name):
    posterior = build_prior_posterior(build_problem(name))
    posterior.save(tmp_path / "posterior.nc")
    loaded = cx.load(tmp_path / "posterior.nc")
    assert (loaded.checks, loaded.status) == (posterior.checks, Status.INTERRUPTED)
    assert loaded.to_arviz().identical(posterior.to_arviz())
    new_points = {key: values[100:108] for key, values in posterior.prior_draws.items()}
    np.testing.assert_array_equal(
        loaded.problem.evaluate_log_density(new_points),
        posterior.problem.evaluate_log_density(new_points),
    )


def test_load_detects_changed_values(tmp_path):
    path = tmp_path / "posterior.nc"
    build_prior_posterior(build_line_problem("start", "slope")).save(path)
    with h5py.File(path, "r+") as file:
        file["posterior/slope"][0, 3] += 1e-9
    with pytest.raises(cx.InputError, match="posterior/slope does not match its checksum"):
        cx.load(path)


def test_load_rejects_damaged_byte_anywhere(tmp_path):
    path = tmp_path / "posterior.nc"
    build_prior_posterior(build_line_problem("start", "slope")).save(path)
    content = path.read_bytes()
    for index in [*range(0, len(content), 499), *range(-120, 0)]:
        damaged = bytearray(content)
        damaged[index] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(cx.InputError, match=r"posterior\.nc is damaged"):
            cx.load(path)


@pytest.mark.parametrize("text", [b'{"settings": "', b'"method": "'])
def test_load_rejects_damaged_json_in_file_without_trailer(tmp_path, text):
    path = tmp_path / "posterior.nc"
    tree = build_prior_posterior(build_line_problem("start", "slope")).to_arviz()
    content = bytes(tree.to_netcdf(engine="h5netcdf"))
    path.write_bytes(content)
    assert cx.load(path).to_arviz().identical(tree)
    path.write_bytes(content.replace(text, b"?" + text[1:]))
    with pytest.raises(cx.InputError, match=r"posterior\.nc is.* damaged"):
        cx.load(path)


@pytest.mark.parametrize("replacement", [b'?priors"', b'"priorz"'])
def test_load_rejects_damaged_settings_of_format_1(problems, tmp_path, replacement):
    content = (problems / "format-1" / "abc.nc").read_bytes()
    (tmp_path / "abc.nc").write_bytes(content.replace(b'"priors"', replacement))
    with pytest.raises(cx.InputError, match=r"abc\.nc is not netCDF, or is damaged"):
        cx.load(tmp_path / "abc.nc")


def test_load_rejects_other_files(problems, tmp_path):
    with pytest.raises(cx.InputError, match="not netCDF"):
        cx.load(problems / "ms.csv")
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with pytest.raises(cx.InputError, match="not saved by cardiax"):
        cx.load(tmp_path / "other.nc")
    tree = cx.load(problems / "format-1" / "abc.nc").to_arviz()
    tree.attrs |= {"format_version": 99, "inference_library_version": "9.0"}
    tree.to_netcdf(tmp_path / "later.nc", engine="h5netcdf")
    with pytest.raises(cx.InputError, match=r"cardiax 9\.0\. Upgrade"):
        cx.load(tmp_path / "later.nc")


def test_load_checks_a_model_written_in_python(tmp_path):
    problem = build_line_problem("start", "slope")
    path = tmp_path / "posterior.nc"
    build_prior_posterior(problem).save(path)
    with pytest.raises(cx.InputError, match="Give it again"):
        cx.load(path).predict()
    with pytest.raises(cx.InputError, match="same equations"):
        cx.load(path, model=replace(problem.model, field=lambda y, p, _: {"x": 2 * p.slope}))


def test_saved_observation_keeps_all_its_fields(line, tmp_path):
    observation = Polynomial("x", (1.0, 0.5, 2.0))
    trial = Trial("frames", Design(cx.Stimuli([]), observation), np.arange(4.0), np.arange(4.0))
    build_prior_posterior(cx.Problem(line.model, trial)).save(tmp_path / "posterior.nc")
    assert cx.load(tmp_path / "posterior.nc").experiment.observation == observation


def test_saved_whole_cell_model_of_a_prepared_table_stays_whole_cell(tmp_path):
    model = to_whole_cell(cx.models.logistic)
    data = cx.synthesize(model, cx.Clamp([1], [500]), times=np.arange(5.0), solver=cx.Solver())
    build_prior_posterior(cx.Problem(model, data)).save(tmp_path / "posterior.nc")
    assert cx.load(tmp_path / "posterior.nc").model is model
    assert cx.load(tmp_path / "posterior.nc", cx.models.logistic).model is model
