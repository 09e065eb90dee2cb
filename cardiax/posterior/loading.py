"""Reading a posterior from a file of any format version."""

from dataclasses import replace
from os import PathLike

from cardiax.posterior.checks import check_convergence, check_numerics
from cardiax.posterior.posterior import Posterior
from cardiax.posterior.storage.migration import migrate_format_1
from cardiax.posterior.storage.netcdf import read_tree, report_damage
from cardiax.posterior.storage.tree import decode_record, unpack_tree


def read_posterior(path: str | PathLike[str]) -> Posterior:
    """Read a posterior, which has its model only if that is built in.

    Args:
        path: A file of any format version.
    """
    tree = read_tree(path)
    with report_damage(path):
        settings, groups = unpack_tree(tree)
        if tree.attrs["format_version"] == 1:
            return _complete_checks(decode_record(Posterior, *migrate_format_1(settings, groups)))
        return decode_record(Posterior, settings, groups)


def _complete_checks(posterior: Posterior) -> Posterior:
    """Add the statistics that format 1 left out. Its verdict stays as it was stored."""
    measured = [*check_convergence(posterior), *check_numerics(posterior)]
    measured_by_name = {check.name: check for check in measured}
    checks = []
    for failure in posterior.checks:
        check = measured_by_name.pop(failure.name, failure)
        checks.append(replace(check, passed=False, message=failure.message))
    checks += [check for check in measured_by_name.values() if check.passed]
    return replace(posterior, checks=checks)
