"""The equations, one file a model."""

from cardiax._validation import require_known
from cardiax.models.aliev_panfilov import aliev_panfilov
from cardiax.models.bueno_orovio import bueno_orovio, bueno_orovio_endo, bueno_orovio_mid
from cardiax.models.corrado_niederer import corrado_niederer
from cardiax.models.fenton_karma import fenton_karma
from cardiax.models.hodgkin_huxley import hodgkin_huxley
from cardiax.models.logistic import logistic
from cardiax.models.mitchell_schaeffer import mitchell_schaeffer
from cardiax.models.model import Model
from cardiax.models.morris_lecar import morris_lecar
from cardiax.models.pospischil import pospischil

__all__ = [
    "aliev_panfilov",
    "bueno_orovio",
    "bueno_orovio_endo",
    "bueno_orovio_mid",
    "corrado_niederer",
    "fenton_karma",
    "hodgkin_huxley",
    "logistic",
    "mitchell_schaeffer",
    "morris_lecar",
    "pospischil",
]

BUILT_IN_MODELS = {
    model.name: model
    for model in (
        mitchell_schaeffer,
        corrado_niederer,
        aliev_panfilov,
        fenton_karma,
        bueno_orovio,
        bueno_orovio_endo,
        bueno_orovio_mid,
        hodgkin_huxley,
        morris_lecar,
        pospischil,
        logistic,
    )
}


def get_model(model: Model | str) -> Model:
    """Resolve a model argument.

    Args:
        model: A model, which is returned unchanged, or the name of a built-in one. Case is
            ignored, and underscores count as hyphens.
    """
    if isinstance(model, Model):
        return model
    name = str(model).lower().replace("_", "-")
    require_known("model", name, BUILT_IN_MODELS)
    return BUILT_IN_MODELS[name]
