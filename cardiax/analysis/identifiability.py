"""Practical identifiability: which parameters, and which combinations, the data determine."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from cardiax.posterior.posterior import Posterior

type Columns = Mapping[str, Float[np.ndarray, " draw"]]

MIN_NARROWING = 0.25
MIN_TRADE_OFF_CORRELATION = 0.7
MAX_PREDICTORS = 3
MAX_STEPWISE_SD_RATIO = 0.8
"""A predictor is added only if it reduces the residual SD to this fraction or less."""
MAX_COMBINATION_SD_RATIO = 0.5
"""A combination is reported if its SD is below this fraction of that of each of its factors."""
MAX_EXPONENT = 1.2
"""A combination with a larger exponent is reported with that factor as the response instead."""


@dataclass(frozen=True, eq=False, repr=False)
class Identifiability:
    """How well the data determine the parameters, alone and in combination.

    Attributes:
        narrowing: For each parameter, 1 - posterior width / prior width.
        trade_offs: The pairs whose rank correlation is at least 0.7 in magnitude, strongest first.
        combinations: Products of powers, such as `tau_in / tau_out^0.7`, whose logarithm has
            less than half the SD of that of any of their factors. With those SDs.
    """

    narrowing: pd.Series
    trade_offs: pd.DataFrame
    combinations: pd.DataFrame

    @property
    def undetermined(self) -> list[str]:
        """The parameters that narrowed by less than a quarter."""
        return list(self.narrowing.index[self.narrowing < MIN_NARROWING])

    def __repr__(self) -> str:
        narrowing = self.narrowing.to_string(float_format="{:.0%}".format)
        sections = [f"Narrowing from the prior:\n{narrowing}"]
        if self.undetermined:
            sections.append(f"Hardly determined: {', '.join(self.undetermined)}")
        tables = {"Trade-offs": self.trade_offs, "Determined only together": self.combinations}
        for title, table in tables.items():
            if not table.empty:
                text = table.to_string(index=False, float_format="{:.2g}".format)
                sections.append(f"{title}:\n{text}")
        return "\n\n".join(sections)


class RankCorrelation(NamedTuple):
    """Spearman's correlation between the draws of two parameters."""

    parameter: str
    other: str
    correlation: float


class Regression(NamedTuple):
    """A least-squares fit of one centered column on the columns named in `predictors`."""

    predictors: list[str]
    coefficients: Float[np.ndarray, " predictor"]
    residual_sd: float


def identifiability(posterior: Posterior) -> Identifiability:
    """Find how far each parameter narrowed from its prior, and the combinations that trade off.

    Args:
        posterior: The fit to analyze.
    """
    trade_offs = [
        pair
        for pair in compute_rank_correlations(posterior)
        if abs(pair.correlation) >= MIN_TRADE_OFF_CORRELATION
    ]
    draws = _tabulate_draws(posterior)
    positive_draws = draws.loc[:, (draws > 0).all()]
    return Identifiability(
        pd.Series(posterior.narrowing),
        pd.DataFrame(trade_offs, columns=list(RankCorrelation._fields)),
        _find_combinations(np.log(positive_draws)),
    )


def compute_rank_correlations(posterior: Posterior) -> list[RankCorrelation]:
    """Return the rank correlation of each pair of parameters, strongest first.

    Args:
        posterior: Supplies the draws. A constant parameter has a correlation of 0.
    """
    matrix = _tabulate_draws(posterior).corr(method="spearman").fillna(0)
    pairs = [
        RankCorrelation(parameter, other, matrix.at[parameter, other])
        for parameter, other in combinations(matrix, 2)
    ]
    return sorted(pairs, key=lambda pair: -abs(pair.correlation))


def _tabulate_draws(posterior: Posterior) -> pd.DataFrame:
    return pd.DataFrame({name: values.ravel() for name, values in posterior.draws.items()})


def _find_combinations(log_draws: pd.DataFrame) -> pd.DataFrame:
    """Regress each column of `log_draws` on the others, and tabulate the close fits."""
    columns = {name: np.asarray(values - values.mean()) for name, values in log_draws.items()}
    rows = {}
    for name in columns:
        regression = _select_predictors(columns, name)
        if not regression.predictors:
            continue
        factors = [name, *regression.predictors]
        min_factor_sd = float(log_draws[factors].std().min())
        is_determined = regression.residual_sd < MAX_COMBINATION_SD_RATIO * min_factor_sd
        if is_determined and np.abs(regression.coefficients).max() <= MAX_EXPONENT:
            formula = _format_product(name, regression)
            rows[frozenset(factors)] = (formula, regression.residual_sd, min_factor_sd)
    return pd.DataFrame(
        sorted(rows.values(), key=lambda row: row[1] / row[2]),
        columns=["combination", "log_sd", "log_sd_of_best_factor"],
    )


def _select_predictors(columns: Columns, response: str) -> Regression:
    """Regress `response` on other `columns`, chosen by forward stepwise selection."""
    selected = Regression([], np.empty(0), float(columns[response].std(ddof=1)))
    for _ in range(min(MAX_PREDICTORS, len(columns) - 1)):
        candidates = [
            _fit_regression(columns, response, [*selected.predictors, name])
            for name in columns
            if name != response and name not in selected.predictors
        ]
        best = min(candidates, key=lambda regression: regression.residual_sd)
        if best.residual_sd > MAX_STEPWISE_SD_RATIO * selected.residual_sd:
            break
        selected = best
    return selected


def _fit_regression(columns: Columns, response: str, predictors: list[str]) -> Regression:
    design = np.column_stack([columns[name] for name in predictors])
    coefficients = np.linalg.lstsq(design.T @ design, design.T @ columns[response])[0]
    residuals = columns[response] - design @ coefficients
    return Regression(predictors, coefficients, float(residuals.std(ddof=1)))


def _format_product(response: str, regression: Regression) -> str:
    """Write the exponential of the residual as a product of powers, such as `a / b^0.7`."""
    terms = [response]
    for name, exponent in zip(regression.predictors, regression.coefficients, strict=True):
        operator = "/" if exponent > 0 else "*"
        terms.append(f"{operator} {name}^{abs(exponent):.2g}")
    return " ".join(terms)
