"""Recording in a trial what its preprocessing assumed."""

from dataclasses import replace

from cardiax.problem.trial import Trial


def add_note(trial: Trial, note: str) -> Trial:
    """Return `trial` with `note` after its other notes."""
    provenance = replace(trial.provenance, notes=(*trial.provenance.notes, note))
    return replace(trial, provenance=provenance)
