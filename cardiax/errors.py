"""The exception and the warning that cardiax raises."""


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy."""


class FitWarning(UserWarning):
    """A result was returned, but it failed one of its checks."""
