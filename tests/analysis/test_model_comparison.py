"""`compare_models` and `score_recordings`, against the closed forms of a straight line."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import cardiax as cx
from cardiax.analysis.comparability import require_same_data
from cardiax.checks import Check, Status
from cardiax.inference.evidence_numerics import correct_evidence
from cardiax.inference.samplers.base import Draws

SIGMA = 0.3
FOLDS = np.arange(12) // 2


def compute_log_evidence(time, observed, slope_sd=1.0):
    covariance = 4 + slope_sd**2 * np.outer(time, time) + SIGMA**2 * np.eye(len(time))
    return stats.multivariate_normal(cov=covariance).logpdf(observed)


def compute_fold_elpds(data, slope_sd=1.0):
    def compute_partial_evidence(is_kept):
        return compute_log_evidence(data.time[is_kept], data.voltage[is_kept], slope_sd)

    partial_evidences = [compute_partial_evidence(fold != FOLDS) for fold in range(6)]
    return compute_partial_evidence(FOLDS >= 0) - np.array(partial_evidences)


def synthesize_line(line, times, seed=0):
    protocol = cx.Stimuli([])
    return cx.synthesize(
        line.model, protocol, None, times, sigma=SIGMA, seed=seed, solver=cx.Solver()
    )


@pytest.mark.filterwarnings("ignore:The model does not follow")
def test_compare_models_matches_closed_forms(line, line_posterior):
    flat = cx.fit(line.problem.with_priors({"slope": {"normal": [0, 0.05]}}))
    with pytest.warns(cx.FitWarning, match="'stopped' was stopped early"):
        stopped = replace(line_posterior, status=Status.INTERRUPTED)
        table = cx.compare_models({"stopped": stopped, "flat": flat, "line": line_posterior})
    assert list(table.index) == ["line", "flat", "stopped"]
    assert table.loc["stopped", ["log_evidence", "elpd"]].isna().all()
    assert table.at["line", "log_evidence"] == line_posterior.log_evidence
    assert table.at["line", "ok"]

    for name, slope_sd in {"line": 1.0, "flat": 0.05}.items():
        row = table.loc[name]
        expected = compute_log_evidence(line.data.time, line.data.voltage, slope_sd)
        assert abs(row["log_evidence"] - expected) < 4 * row["log_evidence_se"] < 0.1
        elpds = compute_fold_elpds(line.data, slope_sd)
        assert row["elpd"] == pytest.approx(elpds.sum(), abs=0.6)
        assert row["elpd_se"] == pytest.approx(stats.sem(elpds) * 6, rel=0.1)
        differences = elpds - compute_fold_elpds(line.data)
        assert row["elpd_diff_se"] == pytest.approx(stats.sem(differences) * 6, rel=0.1)


def test_compare_models_refits_a_fold_that_alone_determines_a_parameter(line):
    data = synthesize_line(line, np.append(np.arange(10) / 1000, [200, 201]))
    posterior = cx.fit(cx.Problem(line.model, data, {"sigma": SIGMA}))
    expected = compute_fold_elpds(data).sum()
    row = cx.compare_models([posterior]).loc["line"]
    assert row["elpd"] == pytest.approx(expected, abs=0.2)
    assert (row["refits"], row["ok"]) == (1, True)

    for options in ({"refit": False}, {"max_seconds": 1e-9}):
        with pytest.warns(cx.FitWarning, match="Pareto k above 0.7 in 1 of 6 folds"):
            row = cx.compare_models([posterior], **options).loc["line"]
        assert row["elpd"] > expected + 2
        assert not row["ok"]


@pytest.mark.parametrize(
    "changes",
    [
        {"checks": [Check.from_failure("r_hat", "R-hat is 2.")]},
        {"method": "hybrid"},
        {"info": {"uses_noise": False}},
    ],
)
def test_compare_models_gives_no_evidence_for_inexact_draws(line_posterior, changes):
    with pytest.warns(cx.FitWarning, match="'bad' has no evidence"):
        table = cx.compare_models(
            {"bad": replace(line_posterior, **changes), "good": line_posterior}
        )
    assert list(table["ok"].items()) == [("good", True), ("bad", False)]
    assert table.loc["bad", ["log_evidence", "log_evidence_se"]].isna().all()


def test_compare_models_recomputes_the_evidence_of_an_earlier_release(line, problems):
    path = problems / "format-1" / "python-model.nc"
    with pytest.raises(cx.InputError, match="Give it again"):
        cx.compare_models([cx.load(path)])
    stored = cx.load(path, line.model)
    wrong = replace(stored, info={**stored.info, "log_evidence": 100.0})
    row = cx.compare_models([wrong]).loc["line"]
    assert abs(row["log_evidence"] - line.log_evidence) < 4 * row["log_evidence_se"] < 0.1
    assert row["elpd"] == pytest.approx(compute_fold_elpds(line.data).sum(), abs=0.3)


def test_compare_models_names_posteriors_of_different_data(line, line_posterior):
    (sweep,) = line.data.sweeps
    for other_data in (
        synthesize_line(line, line.data.time, seed=1),
        synthesize_line(line, line.data.time[:-1]),
        cx.Sweep(2 * sweep.time, sweep.voltage, sweep.protocol),
    ):
        other = replace(line_posterior, problem=cx.Problem(line.model, other_data))
        with pytest.raises(cx.InputError, match="'a' and 'b' were fitted to different data"):
            cx.compare_models({"a": line_posterior, "b": other})
    with pytest.raises(cx.InputError, match="two fits of one model"):
        cx.compare_models([line_posterior, line_posterior])


def test_same_data_may_differ_in_order_conditions_and_noise(line):
    first, second = line.data, synthesize_line(line, line.data.time[:7], seed=1)
    shared = cx.Problem(line.model, [first, second])
    separate = cx.Problem(
        line.model, {"b": second, "a": first}, differ=["slope"], noise="student-t"
    )
    require_same_data({"shared": shared, "separate": separate})
    with pytest.raises(cx.InputError, match="different data"):
        require_same_data({"shared": shared, "doubled": cx.Problem(line.model, [first, first])})


@pytest.mark.usefixtures("x64")
def test_correct_evidence_gives_that_of_the_reference_density(line, line_posterior):
    values = np.stack(list(line_posterior.draws.values()), axis=-1)
    draws = Draws(
        line.problem.space.to_coordinates(values),
        {"lp": line_posterior.stats["lp"] + 3},
        info={"log_evidence": line.log_evidence + 3, "log_evidence_se": 0.01},
    )
    expected = {"log_evidence": line.log_evidence, "log_evidence_se": 0.01}
    assert correct_evidence(draws, line.problem.target()).info == pytest.approx(expected)


def test_score_recordings_matches_closed_form(line, line_posterior):
    data = synthesize_line(line, np.linspace(0, 6, 12), seed=3)
    shifted = cx.Sweep(data.time, data.voltage + 5, cx.Stimuli([]))
    table = cx.score_recordings(line_posterior, [data, shifted])
    time = np.append(line.data.time, data.time)
    expected = compute_log_evidence(time, np.append(line.data.voltage, data.voltage))
    row = table.loc["synthetic"]
    assert row["log_predictive_density"] == pytest.approx(expected - line.log_evidence, abs=0.15)
    errors = line.mean[0] + line.mean[1] * data.time - data.voltage
    assert row["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.02)
    assert row["coverage"] >= 0.75
    assert table["coverage"].iloc[1] == 0


def test_score_recordings_rejects_a_kind_that_was_not_fitted(line_posterior):
    with pytest.raises(cx.InputError, match="noise model only for prepared tables"):
        cx.score_recordings(line_posterior, cx.Durations({500: 200, 300: 180}))
