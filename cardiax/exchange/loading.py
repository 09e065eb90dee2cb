"""Loading a CellML or Myokit file as a model, and a saved posterior, which may hold such a file."""

from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from cardiax._validation import import_optional, require_known
from cardiax.errors import InputError
from cardiax.models.model import Model

if TYPE_CHECKING:
    from cardiax.posterior.posterior import Posterior


def load_model(
    path: str | PathLike[str], *, voltage: str | None = None, time_unit: str | None = None
) -> Model:
    """Read a model of a cell or a channel from CellML 1.0, 1.1 or 2.0, or from Myokit's .mmt.

    Time becomes ms and the voltage mV. Every constant is a parameter, named `component.variable`
    and in the file's unit. The conductances have default priors. The file's stimulus gives way to
    the protocol, and becomes its default pulse, in uA/uF. Nothing in the file is executed.

    The intermediate variables are outputs. If the file imposes the voltage, the model takes only a
    `VoltageClamp`, and its rate constants have default priors too.

    Args:
        path: The file.
        voltage: The variable of the voltage, such as "membrane.V", if the file leaves it unclear.
        time_unit: "ms" or "s" for every derivative, if the file states no unit or a wrong one.
    """
    import_optional("myokit", "Reading a model file")
    from cardiax.exchange.assembly import build_model
    from cardiax.exchange.reading import read_text

    require_known("time_unit", time_unit or "ms", ("ms", "s"))
    path = Path(path)
    try:
        source = {"name": path.stem, "text": read_text(path), "voltage": voltage}
        return build_model(source | {"time_unit": time_unit})
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from error
    except RecursionError:
        raise InputError(
            f"{path.name}: An equation, or a chain of variables, is nested too deeply."
        ) from None


def load(path: str | PathLike[str], model: Model | None = None) -> "Posterior":
    """Read a posterior that `Posterior.save` or `cardiax fit` wrote, with its problem.

    Args:
        path: The file, of any format version.
        model: The fitted model, if it was written in Python and so is not in the file. The draws
            load without it, but predictions need it. It is checked against a stored trace.
    """
    from cardiax.posterior.loading import read_posterior
    from cardiax.posterior.storage.model_check import attach_model, replace_model

    posterior = read_posterior(path)
    if model is not None:
        return attach_model(posterior, model)
    source = posterior.experiment.model_definition.source
    if source and find_spec("myokit"):  # Without Myokit, the draws still load.
        from cardiax.exchange.assembly import build_model

        return replace_model(posterior, build_model(source))
    return posterior
