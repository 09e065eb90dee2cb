from dataclasses import replace
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest

import cardiax as cx
from cardiax.checks import Check
from cardiax.curves.apd import ApdLevel
from cardiax.plots.check_table import CheckRow, tabulate_checks
from cardiax.plots.forecast import choose_pacing_plan
from cardiax.plots.page import merge_notes
from cardiax.plots.report_figures import MAX_RECORDING_POINTS
from cardiax.problem.experiment import MissingModel
from cardiax.problem.provenance import select_extrema
from cardiax.problem.recorded_apds import measure_recorded_apds

SECTION_HEADINGS = [
    "The data",
    "The fit",
    "The parameters",
    "Predictions",
    "Conduction",
    "What to record next",
    "How to repeat it",
]


class ParsedPage(HTMLParser):
    """The tags, the URLs and the text of an HTML document."""

    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.urls = []
        self.text = ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def render_report(posterior, directory, **options):
    path = cx.plots.report(posterior, directory / "report.html", **options)
    return ParsedPage(path.read_text("utf-8"))


def remove_excerpts(posterior):
    """Return `posterior` as a format-1 file would hold it."""
    trials = [
        replace(trial, provenance=replace(trial.provenance, excerpt=None))
        for trial in posterior.experiment.trials
    ]
    experiment = posterior.experiment.with_trials(trials)
    return replace(posterior, problem=posterior.problem.with_experiment(experiment))


@pytest.fixture
def reproducible_svg(monkeypatch):
    """Fix the salt of the SVG identifiers, which Matplotlib otherwise draws at random."""
    monkeypatch.setitem(matplotlib.rcParamsDefault, "svg.hashsalt", "test")


@pytest.mark.slow
def test_report_is_self_contained_and_escapes_names(posterior_with_markup, tmp_path):
    page = render_report(posterior_with_markup, tmp_path, command="cardiax fit '<b>x.csv'")
    headings = ["passed its checks", *SECTION_HEADINGS]
    assert sorted(headings, key=page.text.index) == headings
    assert "<b>x.csv, $\\bad{$ <i>" in page.text
    assert "_drug: tau_close ratio" in page.text
    assert not page.tags & {"b", "i", "script", "link"}
    assert len(page.urls) > 10
    assert all(url.startswith("data:image/") for url in page.urls)


def test_report_states_failure_first_without_model(posterior, tmp_path):
    missing_model = MissingModel("custom", None, posterior.experiment.observed, 0.0)
    experiment = replace(posterior.experiment, model_definition=missing_model)
    failed_posterior = replace(
        posterior,
        problem=posterior.problem.with_experiment(experiment),
        draws={name: np.full_like(draws, draws[0, 0]) for name, draws in posterior.draws.items()},
        checks=[Check.from_failure("r_hat", "R-hat is <2>.")],
    )
    text = render_report(failed_posterior, tmp_path).text
    assert text.index("Do not trust this fit R-hat is <2>.") < text.index("The data")
    assert "passed its checks" not in text
    assert "cx.load(path, model=...)" in text
    assert "Protocols are not ranked for a fit that failed" in text
    notebook_text = ParsedPage(failed_posterior._repr_html_()).text
    assert notebook_text.index("FAILED: R-hat is <2>.") < notebook_text.index("mean")


@pytest.mark.slow
def test_report_tabulates_durations(duration_posterior, tmp_path):
    text = render_report(duration_posterior, tmp_path).text
    assert "3 action potential durations" in text
    assert "220, 160" in text
    assert "What to record next Record pacing at" in text


def test_report_suggests_simulate_for_unpaced_data(posterior_factory, tmp_path):
    growth = cx.Sweep(np.arange(5.0), np.array([100, 230, 450, 690, 860.0]), cx.Stimuli([]))
    posterior = posterior_factory(cx.Problem("logistic", growth))
    assert "posterior.simulate" in render_report(posterior, tmp_path).text


@pytest.mark.slow
def test_report_accepts_custom_observation(custom_posterior, tmp_path):
    text = render_report(custom_posterior, tmp_path).text
    assert "Data: run 1; run 2" in text
    assert "bars the fit's median" in text
    assert "Autocorrelation of all residuals" in text
    assert "The states that were not recorded" in text


@pytest.mark.slow
@pytest.mark.usefixtures("reproducible_svg")
def test_report_of_loaded_raw_fit_equals_original(raw_posterior, raw_recording, tmp_path):
    expected = render_report(raw_posterior, tmp_path, data=raw_recording)
    assert "20 of 31 beats" in expected.text
    assert "What to record next Record 12 stimuli" in expected.text
    raw_posterior.save(tmp_path / "posterior.nc")
    loaded = render_report(cx.load(tmp_path / "posterior.nc"), tmp_path)
    attached = render_report(remove_excerpts(raw_posterior), tmp_path, data=raw_recording)
    for page in (loaded, attached):
        assert page.text == expected.text
        assert page.urls == expected.urls


def test_report_rejects_data_with_other_sweep_count(raw_posterior, raw_recording, tmp_path):
    with pytest.raises(cx.InputError, match="data has 2 sweeps"):
        render_report(raw_posterior, tmp_path, data=[raw_recording, raw_recording])


def test_check_table_takes_thresholds_from_checks(posterior):
    checks = [
        Check("custom", 1.0, 2.0, True, "The baseline is flat."),
        Check("r_hat", 1.25, 1.2, False, "R-hat is too high."),
        Check.from_failure("completion", "The run was interrupted."),
    ]
    completion, r_hat, fit, numerics, custom = tabulate_checks(replace(posterior, checks=checks))
    assert completion == CheckRow("Did the run finish?", "no", has_failed=True)
    assert r_hat == CheckRow("Do the chains agree?", "R-hat up to 1.250", "at most 1.2", True)
    assert fit.answer.startswith("pseudo-R²")
    assert numerics.answer == "not checked"
    assert custom == CheckRow("custom", "The baseline is flat.")


def test_excerpt_marks_fitted_beats(raw_posterior):
    (trial,) = raw_posterior.experiment.trials
    expected = 51 + 400 * np.arange(10, 30)
    assert trial.provenance.excerpt.beats.fitted_upstrokes == pytest.approx(expected, abs=1)


def test_recorded_apds_match_fitted_beats(raw_posterior, raw_recording):
    expected = np.array([150, 190]) * np.log(10) ** 0.25 - 1
    for posterior, data, tolerance in [
        (raw_posterior, raw_recording, 1),
        (raw_posterior, None, 1),
        (remove_excerpts(raw_posterior), None, 4),
    ]:
        rows = measure_recorded_apds(posterior.experiment, ApdLevel(90), posterior.sample(), data)
        assert np.sort(rows[:, 1]) == pytest.approx(expected, abs=tolerance)


def test_recording_envelope_keeps_every_spike():
    voltage = np.zeros(1_000_000)
    voltage[123_457::200_000] = 1
    indices = select_extrema(voltage, MAX_RECORDING_POINTS)
    assert len(indices) < 5000
    assert voltage[indices].sum() == voltage.sum()


def test_pacing_plan_is_none_for_costly_solver(problem):
    assert choose_pacing_plan(problem.experiment)
    assert choose_pacing_plan(problem.with_solver(cx.Solver(step=0.001)).experiment) is None


def test_merge_notes_names_all_recordings_once(posterior_factory, raw_recording):
    recordings = [
        replace(raw_recording, name="a.txt", notes=("Time is in s.", "Hum: removed.")),
        replace(raw_recording, name="b.txt", notes=("Time is in s.",)),
    ]
    problem = cx.Problem("mitchell-schaeffer", recordings)
    other_notes = ["tau_in: at its bound.", "tau_out: at its bound."]
    posterior = replace(posterior_factory(problem), notes=(*problem.notes, *other_notes * 2))
    expected = ["a.txt, b.txt: Time is in s.", "a.txt: Hum: removed.", *other_notes]
    assert merge_notes(posterior) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tau_in", "expected"),
    [(0.3, "at rest 16 of 16 (100%) 34."), (2.0, "at rest 0 of 16 (0%)")],
)
def test_report_states_whether_cell_conducts(posterior, tmp_path, tau_in, expected):
    draws = posterior.draws | {"tau_in": posterior["tau_in"] * tau_in / 0.3}
    text = render_report(replace(posterior, draws=draws), tmp_path).text
    assert expected in text
    verdict = text[: text.index("The fit used")]
    assert ("The fitted cell cannot conduct" in verdict) == (tau_in == 2.0)
