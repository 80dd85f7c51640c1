"""The errors that users are meant to catch."""


class InputError(ValueError):
    """Data, a setting or a file cannot be used. The message names the cause and the remedy."""


class NoActivityError(InputError):
    """A table is empty or holds no activity, as on a day when nobody came."""


class FitError(RuntimeError):
    """A fit went non-finite. The message says in which term."""
