"""Priors: their bounds, the forms that are refused, and TOML files."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import transforms
from scipy import stats

import cardiax as cx
from cardiax.problem.prior_support import get_support
from cardiax.problem.priors import read_priors

UNIT_UNIFORM = dist.Uniform(0.0, 1.0)
SHIFT = transforms.AffineTransform(100.0, 20.0)
DISJOINT_UNIFORMS = [dist.Uniform(100.0, 102.0), dist.Uniform(110.0, 120.0)]
EQUAL_WEIGHTS = dist.Categorical(np.array([0.5, 0.5]))


@pytest.mark.parametrize(
    ("base", "transform", "expected"),
    [
        (UNIT_UNIFORM, SHIFT, (100, 120)),
        (dist.Gamma(2.0), transforms.AffineTransform(5.0, -2.0), (-np.inf, 5)),
        (dist.LogNormal(), SHIFT, (100, np.inf)),
        (UNIT_UNIFORM, transforms.ExpTransform(), (1, np.e)),
        (dist.Uniform(2.0, 4.0), transforms.PowerTransform(-1.0), (0.25, 0.5)),
        (dist.Gamma(2.0), transforms.PowerTransform(-1.0), (0, np.inf)),
        (dist.Normal(), [transforms.SigmoidTransform(), SHIFT], (100, 120)),
        (dist.HalfNormal(), transforms.ComposeTransform([SHIFT, SHIFT]), (2100, np.inf)),
        (dist.Uniform(1.0, np.e), transforms.ExpTransform().inv, (0, 1)),
    ],
)
def test_support_of_transformed_prior_is_image_of_base_support(base, transform, expected):
    assert get_support(dist.TransformedDistribution(base, transform)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prior", "compute_expected_density"),
    [
        (dist.TransformedDistribution(UNIT_UNIFORM, SHIFT), stats.uniform(100, 20).pdf),
        (
            dist.FoldedDistribution(dist.Uniform(-120.0, 120.0)),
            stats.uniform(0, 120).pdf,
        ),
        (
            dist.MixtureGeneral(
                EQUAL_WEIGHTS, DISJOINT_UNIFORMS, support=dist.constraints.interval(100, 120)
            ),
            lambda x: (stats.uniform(100, 2).pdf(x) + stats.uniform(110, 10).pdf(x)) / 2,
        ),
    ],
    ids=["transformed", "folded", "mixture"],
)
def test_prior_density_is_zero_outside_support(line, prior, compute_expected_density):
    problem = line.problem.with_priors({"slope": prior, "start": 1})
    values = np.array([99.0, 101.0, 105.0, 119.0, 121.0])
    log_prior = problem.evaluate_log_density({"slope": values}).log_prior
    np.testing.assert_allclose(np.exp(log_prior), compute_expected_density(values), rtol=1e-6)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"slope": dist.ImproperUniform(dist.constraints.positive, (), ())}, "proper prior"),
        ({"slope": dist.Normal().mask(False)}, "proper prior"),
        ({"slope": dist.MixtureGeneral(EQUAL_WEIGHTS, DISJOINT_UNIFORMS)}, "different bounds"),
        ({"slope": dist.FoldedDistribution(dist.Uniform(-1.0, 2.0))}, "different bounds"),
        ({("start", "slope"): dist.Normal()}, r"must have the shape \(2,\)"),
        ({"slope": np.zeros((4, 1000))}, "a number to fix it"),
        ([("slope", 1.0)], "not a list"),
    ],
)
def test_unsupported_priors_raise_one_line_input_error(line, priors, message):
    with pytest.raises(cx.InputError, match=message) as caught:
        cx.Problem(line.model, line.data, priors)
    assert "\n" not in str(caught.value)
    with pytest.raises(cx.InputError, match=message):
        line.problem.with_priors(priors)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_priors_file_is_decoded(tmp_path, encoding):
    path = tmp_path / "priors.toml"
    path.write_bytes('# in µA\r"g[10 µM]" = { uniform = [1, 2] }\r\n'.encode(encoding))
    assert read_priors(path) == {"g[10 µM]": {"uniform": [1, 2]}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gamma = { gamma = [2, 3] }", {"gamma": {"gamma": [2, 3]}}),
        ("ikr.gamma = { gamma = [2, 3] }", {"ikr.gamma": {"gamma": [2, 3]}}),
        ("ikr.gamma = 0.5", {"ikr.gamma": 0.5}),
        ("ikr.gamma = { half_normal = 2 }", {"ikr.gamma": {"half_normal": 2}}),
        ("[ikr]\nnormal = 1\ng.normal = [0, 1]", {"ikr.normal": 1, "ikr.g": {"normal": [0, 1]}}),
    ],
)
def test_constant_may_have_name_of_family(tmp_path, text, expected):
    path = tmp_path / "priors.toml"
    path.write_text(text)
    assert read_priors(path) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slope = { normal = 3 }", r"normal prior of slope takes \[mean, SD\]"),
        ("sigma = { half_nromal = 3 }", "Did you mean 'half_normal'"),
        ("slope = { normal = [0, 1], uniform = [0, 1] }", "Unknown parameter 'slope.normal'"),
        ('a.b = 1\n"a.b" = 2', "two priors for a.b"),
        ("slope[drug] = 1", "quote a name"),
    ],
)
def test_invalid_priors_file_raises_input_error(line, tmp_path, text, message):
    path = tmp_path / "priors.toml"
    path.write_text(text)
    with pytest.raises(cx.InputError, match=message):
        cx.Problem(line.model, line.data, path)
