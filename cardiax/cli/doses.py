"""The options of `cardiax fit` for a dose series."""

import click

from cardiax.cli.options import combine_options
from cardiax.errors import InputError

dose_options = combine_options(
    click.option(
        "--dose", "doses", type=float, multiple=True, help="The drug's concentration in each file."
    ),
    click.option(
        "--block",
        multiple=True,
        metavar="PARAMETER",
        help="A conductance, or its time constant, that the drug blocks by a Hill curve.",
    ),
)


def name_dose_conditions(
    conditions: tuple[str, ...], doses: tuple[float, ...], file_count: int
) -> tuple[tuple[str, ...], dict[str, float] | None]:
    """Return the condition of each file, and the dose of each condition if there are doses.

    Args:
        conditions: The values of `--condition`. Without them, each dose names a condition.
        doses: The values of `--dose`.
        file_count: The number of files.
    """
    if not doses:
        return conditions, None
    conditions = conditions or tuple(f"dose {dose:.12g}" for dose in doses)
    if not len(doses) == len(conditions) == file_count:
        raise InputError(
            f"--dose is given {len(doses)} times for {file_count} files. Give it, and any "
            "--condition, once for each in their order."
        )
    condition_doses = dict(zip(conditions, doses, strict=True))
    for condition, dose in zip(conditions, doses, strict=True):
        if abs(dose - condition_doses[condition]) > 0:  # `Problem` reports a NaN.
            raise InputError(
                f"The condition {condition!r} has the doses {dose:g} and "
                f"{condition_doses[condition]:g}. Give each dose its own --condition, or omit that."
            )
    return conditions, condition_doses
