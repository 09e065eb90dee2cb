"""The names of the fitting methods. Listing them imports none of the methods."""

METHOD_FUNCTION_NAMES = {
    "auto": "fit",
    "nuts": "nuts",
    "smc": "smc",
    "abc": "abc_smc",
    "hybrid": "hybrid",
}
"""From each value of `Posterior.method` and of `--method` to the function that runs it."""
