"""The report: one HTML page that needs no other file, no script and no network."""

import re
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from importlib import metadata, resources
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import numpy as np

from cardiax import __version__
from cardiax._io import write_atomically
from cardiax._parallel.batches import CPU_BATCH_SIZE
from cardiax.analysis.comparison import Truth, select_true_values
from cardiax.analysis.contrast import contrast
from cardiax.analysis.identifiability import RankCorrelation, identifiability
from cardiax.errors import FitWarning, InputError
from cardiax.plots import report_figures
from cardiax.plots.check_table import tabulate_checks
from cardiax.plots.conduction import ConductionRow, tabulate_conduction
from cardiax.plots.firing import predict_firing
from cardiax.plots.forecast import choose_pacing_plan, predict_hidden_states, predict_restitution
from cardiax.plots.labels import format_unit
from cardiax.plots.predictive_check import FitSeries, pools_trials, predict_series, select_trials
from cardiax.plots.report_protocols import recommend_protocols
from cardiax.plots.style import format_number
from cardiax.posterior.posterior import Posterior
from cardiax.problem.attachment import attach_recordings
from cardiax.problem.data import Data
from cardiax.problem.experiment import Experiment
from cardiax.problem.problem import Problem
from cardiax.simulation.propagation import DEFAULT_DIFFUSIVITY, DEFAULT_POSITIONS_CM

type Section = dict[str, Any]
"""The template variables of one section of the page."""

SIMULATED_DRAWS = CPU_BATCH_SIZE
CONTRAST_DRAWS = 4 * CPU_BATCH_SIZE
MAX_MARGINALS = 30
MAX_PAIRS = 6
MAX_FIXED_VALUES = 20
"""Of more fixed values than this, only those that differ from the nominal ones are listed."""


def report(
    posterior: Posterior,
    path: str | PathLike[str],
    *,
    data: Data | None = None,
    truth: Truth | None = None,
    command: str | None = None,
) -> Path:
    """Write one self-contained HTML page about a fit.

    It opens with the outcome of the checks. Then come the data, the fit, the parameters, the
    predictions, what to record next, and how to reproduce it.

    Args:
        posterior: The fit.
        path: The file to write. An existing file is replaced.
        data: What the `Problem` was given. Only a posterior that release 0.1.0 saved needs it,
            since such a file holds raw recordings only as they were fitted, averaged and thinned.
        truth: The values that generated synthetic data.
        command: The command that ran the fit.
    """
    if not isinstance(posterior, Posterior):
        raise InputError(
            f"posterior must be one posterior, not a {type(posterior).__name__}. Write a separate "
            "report for each fit."
        )
    if data is not None:
        experiment = attach_recordings(posterior.experiment, data)
        posterior = replace(posterior, problem=posterior.problem.with_experiment(experiment))
    true_values = select_true_values(truth, list(posterior.draws))

    html = _load_template().render(
        **_build_sections(posterior, true_values),
        posterior=posterior,
        problem=posterior.problem,
        experiment=posterior.experiment,
        checks=tabulate_checks(posterior),
        notes=merge_notes(posterior),
        fixed_values=_select_fixed_values(posterior.problem),
        truth=true_values,
        command=command,
        versions=_get_versions(),
    )
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")
    return Path(path)


def merge_notes(posterior: Posterior) -> list[str]:
    """Return each distinct note once. A note that several recordings share names them all.

    Args:
        posterior: Supplies the notes. Those of a recording have the form "name: text".
    """
    recording_notes = set(posterior.problem.notes)
    names_by_text: dict[str, list[str]] = {}
    for note in dict.fromkeys(posterior.notes):
        name, separator, text = note.partition(": ")
        if separator and note in recording_notes:
            names_by_text.setdefault(text, []).append(name)
        else:
            names_by_text[note] = []
    return [
        f"{', '.join(names)}: {text}" if names else text for text, names in names_by_text.items()
    ]


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = _format_finite_number
    source = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    return environment.from_string(source)


def _format_finite_number(value: float, format_spec: str = ".4g") -> str:
    return format_number(value, format_spec) if np.isfinite(value) else ""


def _get_versions() -> dict[str, str]:
    return {"cardiax": __version__} | {name: metadata.version(name) for name in ("jax", "numpyro")}


def _select_fixed_values(problem: Problem) -> dict[str, float]:
    model = problem.experiment.available_model
    if model is None or len(problem.fixed) <= MAX_FIXED_VALUES:
        return problem.fixed
    return {name: value for name, value in problem.fixed.items() if model.params.get(name) != value}


def _build_sections(posterior: Posterior, truth: Truth) -> dict[str, Section]:
    with (
        matplotlib.style.context("default"),  # The panels' fixed margins assume its fonts.
        warnings.catch_warnings(action="ignore", category=FitWarning),
        ThreadPoolExecutor(2) as executor,  # XLA compiles and simulates while Matplotlib draws.
    ):
        predictions = executor.submit(_compute_predictions, posterior)
        series = executor.submit(predict_series, posterior, draws=SIMULATED_DRAWS)
        conduction = executor.submit(_compute_conduction, posterior)
        protocols = executor.submit(recommend_protocols, posterior)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return {
            "data": _build_data_section(posterior.experiment),
            "parameters": _build_parameter_section(posterior, truth),
            "fit": _build_optional_section(_build_fit_section, posterior, series),
            "predictions": _build_optional_section(
                _build_prediction_section, posterior, predictions
            ),
            "conduction": _build_optional_section(_build_conduction_section, posterior, conduction),
            "protocols": _build_optional_section(lambda _, section: section, posterior, protocols),
        }


def _build_optional_section[T](
    build_section: Callable[[Posterior, T], Section], posterior: Posterior, result: Future[T]
) -> Section:
    """Build a section, or else state why it is missing.

    The model may be unavailable, and the draws of a failed fit may be impossible to simulate.

    Args:
        build_section: Maps the posterior and the value of `result` to the section.
        posterior: The fit.
        result: The pending simulation that the section needs.
    """
    try:
        return build_section(posterior, result.result())
    except InputError as error:
        return {"missing": str(error)}


def _build_data_section(experiment: Experiment) -> Section:
    shown_trials = select_trials(experiment)
    parts = []
    source_names = []
    for signal in experiment.signals:
        selected = experiment.select_signal(signal)
        is_table = pools_trials(selected)
        trials = [] if is_table else [trial for trial in shown_trials if trial.signal == signal]
        excerpts = [trial.provenance.excerpt for trial in selected.trials]
        parts.append(
            {
                "signal": signal,
                "experiment": selected,
                "is_table": is_table,
                "has_raw_beats": any(excerpt and excerpt.beats for excerpt in excerpts),
                "figures": [report_figures.render_recording(selected, trial) for trial in trials],
            }
        )
        if is_table:
            source_names.append(f"{selected.observed.size} {selected.observation.description}")
        elif signal.host:
            source_names.append(signal.name)
        else:
            source_names += [re.sub(r", sweep \d+$", "", trial.name) for trial in selected.trials]
    return {"parts": parts, "source_names": list(dict.fromkeys(source_names))}


def _build_fit_section(posterior: Posterior, all_series: list[FitSeries]) -> Section:
    experiment = posterior.experiment
    return {
        "has_curves": any(series.curve for series in all_series),
        "has_points": not all(series.curve for series in all_series),
        "figures": [report_figures.render_fit(experiment, series) for series in all_series],
        "residuals": list(report_figures.render_residuals(posterior, all_series)),
    }


def _build_parameter_section(posterior: Posterior, truth: Truth) -> Section:
    analysis = identifiability(posterior)
    names = list(posterior.draws)
    trade_offs = analysis.trade_offs.head(MAX_PAIRS).itertuples(index=False)
    return {
        "rows": posterior.summary().to_dict("index"),
        "units": {name: format_unit(posterior.experiment, name) for name in names},
        "priors": posterior.priors,
        "undetermined": analysis.undetermined,
        "marginals": [
            report_figures.render_marginal(posterior, name, truth) for name in names[:MAX_MARGINALS]
        ],
        "pairs": [
            report_figures.render_pair(posterior, RankCorrelation(*row), truth)
            for row in trade_offs
        ],
    }


def _compute_predictions(posterior: Posterior) -> Section:
    """Predict restitution and any contrast or, for data without pacing, the hidden states."""
    experiment = posterior.experiment
    has_raw_sweeps = any(trial.provenance.excerpt for trial in experiment.trials)
    if experiment.model.fits_spike_features and has_raw_sweeps:
        return {"firing": predict_firing(posterior, None, None, SIMULATED_DRAWS)}
    if not any(trial.cycle_length for trial in experiment.trials):
        trial, state_bands = predict_hidden_states(posterior, SIMULATED_DRAWS)
        if not state_bands:
            raise InputError("To predict under another protocol, use posterior.simulate.")
        return {"trial": trial, "state_bands": state_bands}

    plan = choose_pacing_plan(experiment)
    if plan is None:
        raise InputError(
            "This model takes too long to pace at many rates for a report. "
            "cx.plots.restitution(posterior) draws its APD against cycle length."
        )
    forecasts = predict_restitution(
        posterior,
        rate_count=plan.rate_count,
        beat_count=plan.beat_count,
        draw_count=SIMULATED_DRAWS,
    )
    contrast_rows = {}
    if len(posterior.conditions) > 1:
        contrast_rows = contrast(posterior, draws=CONTRAST_DRAWS).to_dict("index")
    return {"forecasts": forecasts, "contrast": contrast_rows}


def _build_prediction_section(posterior: Posterior, predictions: Section) -> Section:
    if "firing" in predictions:
        figures = list(report_figures.render_firing(posterior, predictions["firing"]))
        return predictions | {"figures": figures}
    if "state_bands" in predictions:
        figures = [
            report_figures.render_state(posterior, name, band)
            for name, band in predictions["state_bands"].items()
        ]
        return predictions | {"figures": figures}
    forecasts = predictions["forecasts"]
    return predictions | {
        "figures": [report_figures.render_restitution(forecasts)],
        "has_recorded_apds": any(forecast.recorded.size for forecast in forecasts),
    }


def _compute_conduction(posterior: Posterior) -> list[ConductionRow]:
    """Simulate cables of paced cells. Other data, such as a neuron's, get no rows."""
    is_paced = any(trial.cycle_length for trial in posterior.experiment.trials)
    return tabulate_conduction(posterior) if is_paced else []


def _build_conduction_section(posterior: Posterior, rows: list[ConductionRow]) -> Section:
    return {
        "rows": rows,
        "failed_rows": [row for row in rows if row.conducting_count < row.draw_count],
        "diffusivity": DEFAULT_DIFFUSIVITY,
        "positions": DEFAULT_POSITIONS_CM,
    }
