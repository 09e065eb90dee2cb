"""Comparison of models on the same data, by their evidence and by cross-validation."""

import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import logsumexp

from cardiax._validation import require_count
from cardiax.analysis.comparability import have_same_known_errors, require_same_data, sort_folds
from cardiax.analysis.comparison import Posteriors, label_posteriors
from cardiax.checks import Status
from cardiax.errors import FitWarning, InputError
from cardiax.inference.budgets import Budget
from cardiax.inference.driver import MAX_SEED
from cardiax.inference.options import Options
from cardiax.inference.refit import refit_posterior
from cardiax.posterior.posterior import Posterior
from cardiax.posterior.record import drop_evidence
from cardiax.problem.known_errors import widen_known_errors

type PerFold = Float[np.ndarray, " fold"]

MAX_PARETO_K = 0.7
CONVERGENCE_CHECK_NAMES = ("r_hat", "ess", "divergences", "modes", "abc_tolerance")


class ModelScore(NamedTuple):
    """The results of one model.

    Attributes:
        fold_elpds: The log predictive density of each fold, in the order of `sort_folds`.
        log_evidence, log_evidence_se: NaN if there is none.
        refit_count: How many of `fold_elpds` come from a refit.
        warning: Why a figure is missing or unreliable, as the end of a sentence about the model.
    """

    fold_elpds: PerFold
    log_evidence: float = math.nan
    log_evidence_se: float = math.nan
    refit_count: int = 0
    warning: str | None = None


@dataclass(frozen=True)
class Refitter:
    """Runs the refits of one comparison, within one budget."""

    seed: int
    budget: Budget
    progress: bool | None
    start_time: float = field(default_factory=time.monotonic)

    def try_refit(self, posterior: Posterior, omitted_fold: int | None = None) -> Posterior | None:
        """Return the result of `refit_posterior` for these arguments, if it has an evidence."""
        elapsed_seconds = time.monotonic() - self.start_time
        if self.budget.is_out_of_time(elapsed_seconds):
            return None
        max_seconds = self.budget.subtract(0, elapsed_seconds).max_seconds
        options = Options(max_seconds=max_seconds, progress=self.progress)
        refit = refit_posterior(posterior, omitted_fold, self.seed, options)
        return None if refit.log_evidence is None else refit


def compare_models(
    posteriors: Posteriors,
    *,
    refit: bool = True,
    seed: int = 0,
    max_seconds: float | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Rank models that were fitted to the same data, by their evidence and by cross-validation.

    Args:
        posteriors: By name, such as `{"ms": first, "fk": second}`. Those in a list are named after
            their models.
        refit: Whether to fit again without each fold whose Pareto k is too high for importance
            sampling. A refit can take half as long as the fit.
        seed: The source of the refits' random numbers.
        max_seconds: Stop refitting after about this long.
        progress: As in `fit`.

    Returns:
        A row for each model, best first. `log_evidence` is NaN for an unconverged run, and
        `log_evidence_se` is its Monte Carlo error. `elpd` is the sum of the log predictive
        densities of the folds. Its standard error over the folds is `elpd_se`, and that of its
        difference from the highest one `elpd_diff_se`. `refits` counts the refitted folds. `ok` is
        whether the fit passed its checks and both figures are reliable.
    """
    require_count("seed", seed, 0, MAX_SEED)
    refitter = Refitter(seed, Budget(max_seconds=max_seconds), progress)
    fits = _name_models(posteriors)
    problems = {name: fit.problem for name, fit in fits.items()}
    require_same_data(problems)
    if not have_same_known_errors(problems):
        fits = {name: _use_common_known_errors(fit) for name, fit in fits.items()}
        if not have_same_known_errors({name: fit.problem for name, fit in fits.items()}):
            raise InputError(
                f"{' and '.join(map(repr, fits))} have different known errors of the same data. "
                "Fit each with the same conditions."
            )
    fits = {name: _complete_evidence(fit, refitter) for name, fit in fits.items()}

    scores = {name: _score_model(fit, refitter, refits_folds=refit) for name, fit in fits.items()}
    highest_elpds = max(
        (score.fold_elpds for score in scores.values()),
        key=lambda elpds: np.nan_to_num(elpds.sum(), nan=-np.inf),
    )
    rows = []
    for name, score in scores.items():
        if score.warning:
            warnings.warn(f"{name!r} {score.warning}", FitWarning, stacklevel=2)
        rows.append(
            {
                "log_evidence": score.log_evidence,
                "log_evidence_se": score.log_evidence_se,
                "elpd": score.fold_elpds.sum(),
                "elpd_se": _compute_sum_error(score.fold_elpds),
                "elpd_diff_se": _compute_sum_error(score.fold_elpds - highest_elpds),
                "refits": score.refit_count,
                "ok": fits[name].ok and not score.warning,
            }
        )
    table = pd.DataFrame(rows, pd.Index(scores, name="model"))
    return table.sort_values(["log_evidence", "elpd"], ascending=False)


def _name_models(posteriors: Posteriors) -> dict[str, Posterior]:
    fits = label_posteriors(posteriors)
    if isinstance(posteriors, Mapping):
        return fits
    named_fits = {fit.experiment.model_name: fit for fit in fits.values()}
    if len(named_fits) < len(fits):
        raise InputError(
            "posteriors has two fits of one model. Name them in a dict, such as "
            "{'shared': first, 'separate': second}."
        )
    return named_fits


def _use_common_known_errors(posterior: Posterior) -> Posterior:
    """Widen the known errors of a problem. Its draws then only start a refit for the evidence."""
    trials = tuple(map(widen_known_errors, posterior.problem.trials))
    if trials == posterior.problem.trials:
        return posterior
    problem = posterior.problem.with_experiment(posterior.experiment.with_trials(trials))
    info = drop_evidence(posterior.info)
    return replace(posterior, problem=problem, info=info, stored_predictive_draws=None)


def _complete_evidence(posterior: Posterior, refitter: Refitter) -> Posterior:
    """Refit a converged posterior that has no evidence, and keep its verdict.

    An evidence without an error is that of an earlier release, which normalized it differently.
    """
    is_exact = posterior.status is Status.COMPLETE and not _explain_inexact_draws(posterior)
    if is_exact and posterior.log_evidence_se is None and (refit := refitter.try_refit(posterior)):
        return replace(refit, checks=posterior.checks)
    return posterior


def _score_model(posterior: Posterior, refitter: Refitter, *, refits_folds: bool) -> ModelScore:
    fold_order = sort_folds(posterior.problem)
    missing_elpds = np.full(len(fold_order), np.nan)
    if posterior.status is not Status.COMPLETE:
        return ModelScore(missing_elpds, warning="was stopped early, so it cannot be compared.")
    if cause := _explain_inexact_draws(posterior):
        warning = f"has no evidence, and its elpd is unreliable. {cause}"
        return ModelScore(_smooth_importance_sampling(posterior)[0][fold_order], warning=warning)
    if posterior.log_evidence_se is None:
        warning = "cannot be compared, since the budget of the refit for its evidence ended."
        return ModelScore(missing_elpds, warning=warning)

    elpds, unreliable_folds = _smooth_importance_sampling(posterior)
    refit_count = 0
    for fold in unreliable_folds if refits_folds else ():
        if training := refitter.try_refit(posterior, fold):
            # p(fold | others) = p(all) / p(others). Averaging the fold's likelihood over the
            # refit's draws would miss its peak, if the fold alone determines a parameter.
            elpds[fold] = _get_log_integral(posterior) - _get_log_integral(training)
            refit_count += 1
    warning = None
    if remaining_count := len(unreliable_folds) - refit_count:
        warning = (
            f"has a Pareto k above {MAX_PARETO_K} in {remaining_count} of {len(elpds)} folds that "
            "were not refitted, so its elpd may be too high. Allow refits, and the time for them."
        )
    info = posterior.info
    return ModelScore(
        elpds[fold_order], info["log_evidence"], info["log_evidence_se"], refit_count, warning
    )


def _explain_inexact_draws(posterior: Posterior) -> str | None:
    """Return why the draws of a complete run are not those of its prior and likelihood, if so."""
    if posterior.method == "hybrid":
        return "Its priors came from the same data."
    if not posterior.info.get("uses_noise", True):
        return "ABC to a tolerance has no likelihood."
    failures = (check for check in posterior.checks if not check.passed)
    return next((x.message for x in failures if x.name in CONVERGENCE_CHECK_NAMES), None)


def _smooth_importance_sampling(posterior: Posterior) -> tuple[PerFold, list[int]]:
    """Return the elpd of each fold by PSIS (Vehtari et al. 2017), and the folds where it fails."""
    from arviz_stats.base import array_stats

    predictive = posterior.predictive_draws
    if predictive is None:
        raise InputError(
            f"The file of {posterior.experiment.model_name!r} holds neither its log likelihoods "
            "nor its model. Give that again: cx.load(path, model=...)."
        )
    log_likelihood = np.concatenate(predictive.log_likelihood).T
    with warnings.catch_warnings(action="ignore"):  # Any that ArviZ gives shows in `pareto_k`.
        log_weights, pareto_k = array_stats.psislw(log_likelihood)
    elpds = logsumexp(log_weights + log_likelihood, axis=1)
    # The fit to the weights' tail often gives under 0.7 for a true k of 1. The leverage does not.
    is_reliable = np.maximum(pareto_k, predictive.leverages) <= MAX_PARETO_K
    return elpds, np.flatnonzero(~is_reliable).tolist()


def _get_log_integral(posterior: Posterior) -> float:
    """Return the evidence before it was divided by the prior's mass, which all folds share."""
    return posterior.info["log_evidence"] + posterior.info.get("log_prior_mass", 0.0)


def _compute_sum_error(values: PerFold) -> float:
    return math.sqrt(len(values) * np.var(values, ddof=1))
