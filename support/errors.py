"""The exception for errors in the user's input."""


class GramgpError(ValueError):
    """The user's input is invalid. The message names the cause, and is shown without a traceback."""
