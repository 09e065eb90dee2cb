"""Fitted parameters as a table, and a fitted model as a file, for tissue simulators."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from cardiax._io import write_csv
from cardiax._validation import import_optional, require_count, require_known
from cardiax.errors import InputError
from cardiax.models import get_model
from cardiax.models.model import Model, Values
from cardiax.posterior.posterior import Posterior
from cardiax.posterior.record import select_draw_indices
from cardiax.simulation.protocols import Pulse


def export_table(
    source: Posterior | Mapping[str, Posterior],
    path: str | PathLike[str] | None = None,
    *,
    draws: int | None = None,
) -> pd.DataFrame:
    """Tabulate a population of models, with a row for each draw and a column for each parameter.

    Of an imported model's many constants, those that keep the file's value are left out. Rows are
    indexed by `draw`, after `cell` and `condition` if there are several.

    Args:
        source: A posterior, or posteriors by the name of their cell.
        path: A CSV file to write as well.
        draws: How many draws of each, spread evenly over the chains. By default all.
    """
    if isinstance(source, Posterior) and source.conditions:
        parts = {
            name: export_table(source.condition(name), draws=draws) for name in source.conditions
        }
        table = pd.concat(parts, names=["condition"])
    elif isinstance(source, Posterior):
        model = source.model
        table = pd.DataFrame(source.params(draws))
        table.index = pd.Index(select_draw_indices(source, draws), name="draw")
        if model.source:
            table = table.loc[:, (table != pd.Series(model.params)).any()]
    elif isinstance(source, Mapping) and source:
        parts = {cell: export_table(fit, draws=draws) for cell, fit in source.items()}
        table = pd.concat(parts, names=["cell"])
    else:
        raise InputError(
            f"source must be a posterior, or a dict of them, not {type(source).__name__}."
        )
    if path is not None:
        write_csv(table, Path(path))
    return table


def export_model(
    source: Posterior | Model | str,
    path: str | PathLike[str],
    params: Values | None = None,
    *,
    draw: int | None = None,
    cellml_version: str = "1.0",
) -> None:
    """Write a model with one set of parameters, as CellML or .mmt by the suffix of `path`.

    An imported model keeps its file's equations, names and units. Any other is written from its
    JAX equations. Each is paced by its own stimulus, or else by its pulse once a second.

    Args:
        source: A posterior, a model or the name of a built-in one.
        path: The file to write.
        params: For a model, the values that differ from the nominal ones.
        draw: For a posterior, a `draw` of `export_table`. By default the most probable one, since
            the means of correlated parameters need not fit the data.
        cellml_version: "1.0", which most simulators read, "1.1" or "2.0".
    """
    import_optional("myokit", "Writing a model file")
    from cardiax.exchange.writing import write_model

    require_known("suffix", Path(path).suffix.lower(), (".cellml", ".mmt"))
    require_known("CellML version", cellml_version, ("1.0", "1.1", "2.0"))
    if isinstance(source, Posterior):
        if params is not None:
            raise InputError("A posterior brings its own parameters. Leave out params.")
        if draw is None:
            scores = source.stats["lp"] if "lp" in source.stats else -source.stats["sse"]
            draw = int(np.argmax(scores))
        require_count("draw", draw, 0, len(select_draw_indices(source, None)) - 1)
        model = source.model
        pulse = source.pulse
        params = {name: values[draw] for name, values in source.params().items()}
    elif draw is not None:
        raise InputError(f"draw={draw} needs a posterior: only a posterior has draws. Use params.")
    else:
        model = get_model(source)
        pulse = Pulse()
    values = model.with_nominal(params)
    for name, value in values.items():
        if np.ndim(value) or not np.isfinite(value):
            raise InputError(f"A model file holds one finite value of {name}, not {value}.")
    write_model(
        model,
        {name: float(value) for name, value in values.items()},
        pulse,
        Path(path),
        cellml_version,
    )
